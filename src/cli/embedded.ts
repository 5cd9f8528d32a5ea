// Takes the daemon through its main steps against a kubelet in the same process: it registers, a
// pod gets a device, and the kubelet restarts. The sockets are real, in a temporary folder.
// `nodeplug demo` does this, and so does the build of the executable.

import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import type { Config } from "../config/config.ts";
import { loadConfig } from "../config/load.ts";
import { silentLogger } from "../core/logger.ts";
import { abortable } from "../core/waiting.ts";
import { Daemon } from "../daemon/daemon.ts";
import { Kubelet } from "../kubelet/kubelet.ts";
import type { Command, Values } from "./command.ts";
import type { HOST_FLAGS } from "./flags.ts";
import { daemonOptions } from "./setup.ts";

/** A config for a device that even a container has. */
export const ANY_HOST =
  "domain: nodeplug.local\nresources: { zero: { path: /dev/zero, count: 100 } }";
/** When an image for another architecture is built under emulation, one step can take a minute. */
const PATIENCE = { timeoutMs: 300_000 };

/** Options for {@linkcode serveEmbedded}. */
interface EmbeddedOptions {
  readonly flags: Values<typeof HOST_FLAGS>;
  readonly signal: AbortSignal;
  /** Runs once a pod called "demo" has the first device that was free. */
  readonly whileHeld?: (daemon: Daemon, config: Config) => Promise<void>;
}

/**
 * The command that the executable's build runs once, so that V8 caches the compiled code that was
 * used. Every daemon has all of that cache in memory, so this runs only what a daemon does.
 */
export const rehearse: Command = {
  usage: "rehearse",
  about: "Runs the daemon's code once, for the build.",
  examples: ["rehearse"],
  flags: {},
  run: ({ signal }) => serveEmbedded(ANY_HOST, { flags: {}, signal }).then(() => 0),
};

/**
 * Serves the text of a config. It resolves to how many ms the restarted kubelet waited for its
 * lists.
 */
export async function serveEmbedded(
  text: string,
  { flags, signal, whileHeld }: EmbeddedOptions,
): Promise<number> {
  const config = loadConfig({ file: { name: "demo", text }, env: {} }), { resources } = config;
  const folder = mkdtempSync(join(tmpdir(), "np-"));
  const places = { "plugin-directory": join(folder, "p"), "cdi-directory": join(folder, "cdi") };
  const options = daemonOptions({ ...flags, ...places }, silentLogger);
  const kubelet = new Kubelet(options);
  const listed = () =>
    abortable(
      Promise.all(resources.map(({ name }) => kubelet.waitFor(name, {}, PATIENCE))),
      signal,
    );
  let daemon;
  try {
    daemon = new Daemon(options);
    await kubelet.start();
    await daemon.configure(resources);
    const views = await listed();
    const free = resources.find((_, i) => views[i]?.allocatable)?.name;
    const pod = free ? await kubelet.admit({ [free]: 1 }, { name: "demo" }) : undefined;
    await whileHeld?.(daemon, config);

    await kubelet.restart();
    const started = performance.now();
    await listed();
    const ms = Math.round(performance.now() - started);
    await pod?.restartContainer();
    return ms;
  } finally {
    await daemon?.close();
    await kubelet.stop();
    rmSync(folder, { recursive: true, force: true });
  }
}
