import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { basename, join } from "node:path";
import { loadConfig } from "../config/load.ts";
import { InputError } from "../core/errors.ts";
import { isNode } from "../core/file_system.ts";
import { silentLogger } from "../core/logger.ts";
import { abortable } from "../core/waiting.ts";
import { Daemon } from "../daemon/daemon.ts";
import { Kubelet } from "../kubelet/kubelet.ts";
import type { Command } from "./command.ts";
import { paint, print } from "./output.ts";
import { daemonOptions, HOST_FLAGS, hostOf } from "./setup.ts";

/** The first three that the host has. The last are there even in a container. */
const CANDIDATES = ["/dev/fuse", "/dev/kvm", "/dev/net/tun", "/dev/zero", "/dev/null"];
const SHARES = 10;
/** The build rehearses with the demo, and under emulation one step of it can take a minute. */
const PATIENCE = { timeoutMs: 300_000 };

export const demo: Command<typeof HOST_FLAGS> = {
  usage: "demo [FLAGS]",
  about: "Runs the daemon on this host's devices against the embedded kubelet. It needs no root.",
  flags: HOST_FLAGS,
  async run({ flags, signal }) {
    const { tree } = hostOf(flags);
    const paths = CANDIDATES.filter((path) => isNode(tree.resolve(path)?.entry)).slice(0, 3);
    if (paths.length === 0) throw new InputError(`The host has none of ${CANDIDATES.join(", ")}`);
    const lines = paths.map((path) => `  ${basename(path)}: { path: ${path}, count: ${SHARES} }`);
    const text = ["domain: example.com", "resources:", ...lines].join("\n");
    const { resources } = loadConfig({ file: { name: "demo", text }, env: {} });
    step("A config for this host", ...text.split("\n"));

    const folder = mkdtempSync(join(tmpdir(), "np-"));
    const options = daemonOptions(
      { ...flags, "plugin-directory": join(folder, "p"), "cdi-directory": join(folder, "cdi") },
      silentLogger,
    );
    const kubelet = new Kubelet(options);
    let daemon;
    try {
      daemon = new Daemon(options);
      await kubelet.start();
      await daemon.configure(resources);
      await play(kubelet, resources.map(({ name }) => name), signal);
    } finally {
      await daemon?.close();
      await kubelet.stop();
      rmSync(folder, { recursive: true, force: true });
    }
    print('Next, "nodeplug scan" prints a config for all that this host has.');
    return 0;
  },
};

async function play(
  kubelet: Kubelet,
  names: readonly string[],
  signal: AbortSignal,
): Promise<void> {
  const listed = (name: string) => abortable(kubelet.waitFor(name, {}, PATIENCE), signal);
  const views = await Promise.all(names.map(listed));
  step(
    "nodeplug registers with an embedded kubelet",
    ...names.map((name, i) => `${name}: ${views[i]?.allocatable} allocatable`),
  );

  const [name = ""] = names;
  const pod = await kubelet.admit({ [name]: 1 });
  step(
    `A pod asks for ${name}, and its container gets`,
    ...pod.nodes.map(({ containerPath, permissions }) => `${containerPath} (${permissions})`),
    ...Object.entries(pod.env).map(([variable, value]) => `${variable}=${value}`),
  );

  await kubelet.restart();
  const started = performance.now();
  await Promise.all(names.map(listed));
  const ms = Math.round(performance.now() - started);
  await pod.restartContainer();
  step("The kubelet restarts", `Every resource is back in ${ms} ms, and the pod keeps its device`);
}

function step(heading: string, ...lines: string[]): void {
  print(paint(heading, "bold"), ...lines.map((line) => `  ${line}`), "");
}
