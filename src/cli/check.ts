import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import process from "node:process";
import { createNodeTransport } from "../adapters/node/transport.ts";
import { systemClock } from "../core/clock.ts";
import { InputError } from "../core/errors.ts";
import { DEFAULT_PLUGIN_DIRECTORY, KUBELET_SOCKET } from "../core/protocol.ts";
import { type Result, runChecks } from "../kubelet/conformance/run.ts";
import { type Command, UsageError } from "./command.ts";
import { launch } from "./launch.ts";
import { paint, print, printJson } from "./output.ts";

/** How much of the plugin's output is kept, to be shown after a failure. */
const OUTPUT_KEPT = 2000;
const COLOURS = { pass: "green", fail: "red", skip: "dim" } as const;

const FLAGS = {
  "plugin-directory": {
    value: "DIR",
    help: "For a plugin with a fixed one (default a new folder)",
  },
  json: { help: "Prints JSON, and the progress on standard error" },
} as const;

export const check: Command<typeof FLAGS> = {
  usage: "check [FLAGS] -- COMMAND...",
  about: "Plays the kubelet against any device plugin, and reports what it gets wrong.\n" +
    "{dir} in COMMAND stands for the plugin directory. It takes at most a minute.",
  flags: FLAGS,
  takesCommand: true,
  async run({ flags, rest, signal }) {
    if (rest.length === 0) throw new UsageError("Give the plugin's command after --");
    const transport = createNodeTransport();
    const fixed = flags["plugin-directory"];
    const unaimed = fixed === undefined && !rest.some((word) => word.includes("{dir}"));
    if (unaimed && transport.stamp(join(DEFAULT_PLUGIN_DIRECTORY, KUBELET_SOCKET))) {
      throw new InputError(
        "Without {dir} in its command, the plugin would find this node's kubelet",
      );
    }
    const pluginDirectory = fixed === undefined ? makeFolder() : resolve(fixed);
    const words = rest.map((word) => word.replaceAll("{dir}", () => pluginDirectory));
    const say = flags.json ? (line: string) => void process.stderr.write(`${line}\n`) : print;
    let output = "";
    const checks: Result[] = [];
    try {
      const results = runChecks({
        transport,
        pluginDirectory,
        clock: systemClock,
        signal,
        launch: () => launch(words, (text) => output = (output + text).slice(-OUTPUT_KEPT)),
      });
      for await (const result of results) {
        checks.push(result);
        for (const line of render(result)) say(line);
      }
    } finally {
      if (fixed === undefined) rmSync(pluginDirectory, { recursive: true, force: true });
    }

    const count = (wanted: string): number => checks.filter((c) => c.verdict === wanted).length;
    const ok = count("fail") === 0;
    if (flags.json) printJson({ ok, checks, output });
    else if (!ok && output.trim()) {
      print("", "The plugin's last output:");
      print(...output.trim().split("\n").slice(-5).map((line) => `  ${paint(line, "dim")}`));
    }
    if (!ok && unaimed) {
      say("\nTell the plugin where the kubelet is with {dir}, or use --plugin-directory.");
    }
    say(`\n${count("pass")} passed, ${count("fail")} failed, ${count("skip")} skipped`);
    return ok ? 0 : 1;
  },
};

/** Its path is as long as the real one, so that a socket name that would not fit there fails here. */
function makeFolder(): string {
  const random = "XXXXXX".length;
  return mkdtempSync(join(tmpdir(), "np-").padEnd(DEFAULT_PLUGIN_DIRECTORY.length - random, "-"));
}

function render({ verdict, name, ms, detail, impact }: Result): string[] {
  const word = paint(verdict.toUpperCase(), COLOURS[verdict]);
  const line = `${word}  ${name.padEnd(17)}${`${ms} ms`.padStart(9)}  ${paint(detail)}`.trimEnd();
  return verdict === "fail" ? [line, `      ${impact}`] : [line];
}
