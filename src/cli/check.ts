// `nodeplug check`: plays the kubelet against a device plugin in any language, and prints a verdict
// for each check. This file has the flags and the output, and the checks are in
// src/kubelet/conformance. The plugin really runs, so its calls reach real devices.

import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import process from "node:process";
import { counted } from "../core/counting.ts";
import { createNodeTransport } from "../adapters/node/transport.ts";
import { nearest } from "../core/nearest.ts";
import { systemClock } from "../core/clock.ts";
import { InputError, quote } from "../core/errors.ts";
import { DEFAULT_PLUGIN_DIRECTORY, KUBELET_SOCKET } from "../core/protocol.ts";
import type { Check } from "../kubelet/conformance/check.ts";
import { OUTPUT_KEPT } from "../kubelet/conformance/plugin_process.ts";
import { CHECKS, type Result, runChecks } from "../kubelet/conformance/run.ts";
import { columnsOf, paint } from "../terminal/paint.ts";
import { hanging, wrap } from "../terminal/wrap.ts";
import { type Command, UsageError, type Values } from "./command.ts";
import { lookUpUnder } from "./granted_paths.ts";
import { launch } from "./launch.ts";
import { print, printJson } from "./output.ts";
import { hostRoot } from "./setup.ts";

const COLOURS = { pass: "green", warn: "yellow", fail: "red", skip: "dim" } as const;
/** Lines of the plugin's output that are shown under a result. */
const LINES_SHOWN = { pass: 0, warn: 3, fail: 10, skip: 0 } as const;

const FLAGS = {
  only: { value: "CHECKS", help: "Runs only these, separated by commas", repeats: true },
  skip: { value: "CHECKS", help: "Leaves these out", repeats: true },
  strict: { help: "Exits 1 for a warning too" },
  "plugin-directory": {
    value: "DIR",
    help: "For a plugin with a fixed one (default a new folder)",
  },
  "host-root": { value: "DIR", help: "Where to look for the paths that it grants (default /)" },
  json: { help: "Prints JSON, and the progress on standard error" },
} as const;

export const check: Command<typeof FLAGS> = {
  usage: "check [FLAGS] -- COMMAND...",
  about: "Plays the kubelet against any device plugin, and reports what it gets wrong. " +
    "It exits 1 for what would break or strand pods, and warns of the rest. " +
    "{dir} in COMMAND stands for the plugin directory.",
  examples: ["check -- ./my-plugin --plugin-directory {dir}"],
  flags: FLAGS,
  takesCommand: true,
  async run({ flags, rest, signal }) {
    const chosen = choose(flags);
    if (rest.length === 0) throw new UsageError("Give the plugin's command after --");
    const root = hostRoot(flags);
    const transport = createNodeTransport();
    const fixed = flags["plugin-directory"];
    // A plugin that is told no directory uses the default one, where a real kubelet may listen.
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
        lookUp: lookUpUnder(root, pluginDirectory),
        launch: (onOutput) =>
          launch(words, (text) => {
            output = (output + text).slice(-OUTPUT_KEPT);
            onOutput(text);
          }),
      }, chosen);
      for await (const result of results) {
        checks.push(result);
        for (const line of render(result)) say(line);
      }
    } finally {
      if (fixed === undefined) rmSync(pluginDirectory, { recursive: true, force: true });
    }

    const count = (wanted: string): number => checks.filter((c) => c.verdict === wanted).length;
    const culprit = checks.find(({ verdict }) => verdict === "fail") ??
      checks.find(({ verdict }) => flags.strict && verdict === "warn");
    const ok = culprit === undefined;
    if (flags.json) await printJson({ ok, checks, output: culprit?.output ?? output });
    if (unaimed && count("fail") > 0) {
      say("\nTell the plugin where the kubelet is with {dir}, or use --plugin-directory.");
    }
    const warnings = counted(count("warn"), "warning");
    say(
      `\n${count("pass")} passed, ${count("fail")} failed, ${count("skip")} skipped, ${warnings}`,
    );
    return ok ? 0 : 1;
  },
};

/** The checks that `--only` and `--skip` leave, in their usual order. */
function choose({ only, skip = [] }: Values<typeof FLAGS>): Check[] {
  const known = CHECKS.map(({ name }) => name);
  const namesIn = (flag: string, lists: readonly string[]): string[] => {
    const names = lists.flatMap((list) => list.split(",")).map((name) => name.trim());
    const unknown = names.find((name) => name !== "" && !known.includes(name));
    if (unknown === undefined) return names;
    const meant = nearest(unknown, known);
    const hint = meant ? `did you mean ${meant}?` : `the checks are ${known.join(", ")}`;
    throw new UsageError(`--${flag}: Unknown check ${quote(unknown)}; ${hint}`);
  };
  const wanted = only ? namesIn("only", only) : known, unwanted = namesIn("skip", skip);
  const chosen = CHECKS.filter(({ name }) => wanted.includes(name) && !unwanted.includes(name));
  if (chosen.length === 0) throw new UsageError("--only and --skip leave no check to run");
  return chosen;
}

/**
 * Makes a plugin directory whose path is as long as the kubelet's. A unix socket's path has a
 * limit, so a socket name that would not fit on a real node fails here too.
 */
function makeFolder(): string {
  const random = "XXXXXX".length;
  return mkdtempSync(join(tmpdir(), "np-").padEnd(DEFAULT_PLUGIN_DIRECTORY.length - random, "-"));
}

function render({ verdict, name, ms, detail, impact, output }: Result): string[] {
  const word = paint(verdict.toUpperCase(), COLOURS[verdict]);
  const head = `  ${name.padEnd(17)}${`${ms} ms`.padStart(9)}  `,
    indent = verdict.length + head.length;
  // In a pipe each result stays one line, for grep.
  const columns = columnsOf(process.stdout) ?? Infinity;
  const lines = hanging(word + head, indent, wrap(detail, columns - indent));
  if (LINES_SHOWN[verdict] === 0) return lines;
  const tail = output.split(/\r?\n/).filter((text) => text.trim()).slice(-LINES_SHOWN[verdict])
    .map((text) => `  ${paint(text.replaceAll("\t", "  "), "dim")}`);
  const notes = [
    ...wrap(impact, columns - 6),
    ...tail.length > 0 ? ["The plugin's last output:", ...tail] : [],
  ];
  return [...lines, ...notes.map((note) => `      ${note}`)];
}
