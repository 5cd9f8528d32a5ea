// The second part of the demo. The daemon serves what `scan` finds on this host, over real sockets, to an embedded
// kubelet in a temporary folder. The executable's build rehearses with this, so that a daemon's code is in its cache.

import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import type { Config } from "../config/config.ts";
import { loadConfig } from "../config/load.ts";
import { silentLogger } from "../core/logger.ts";
import { abortable } from "../core/waiting.ts";
import { Daemon } from "../daemon/daemon.ts";
import { explanationOf } from "../explain/explanation.ts";
import { Kubelet } from "../kubelet/kubelet.ts";
import type { Values } from "./command.ts";
import { heading, say, showDevices } from "./demo_text.ts";
import type { HOST_FLAGS } from "./flags.ts";
import { configFor } from "./scan.ts";
import { daemonOptions, hostOf } from "./setup.ts";

/** Even a container has this device. */
const LAST_RESORT = "domain: nodeplug.local\nresources: { zero: { path: /dev/zero, count: 100 } }";
/** Under emulation, one step of a build's rehearsal can take a minute. */
const PATIENCE = { timeoutMs: 300_000 };

/** Shows this host's devices, with a pretend pod on one of them. */
export async function showRealHost(
  flags: Values<typeof HOST_FLAGS>,
  signal: AbortSignal,
): Promise<void> {
  const load = (text: string): Config => loadConfig({ file: { name: "demo", text }, env: {} });
  const scanned = load(await configFor(hostOf(flags))), isEmpty = scanned.resources.length === 0;
  const config = isEmpty ? load(LAST_RESORT) : scanned;
  heading("5. This host's real devices");
  const found = isEmpty
    ? '"nodeplug scan" finds nothing to offer here, so /dev/zero stands in.'
    : 'These are what "nodeplug scan" would offer here.';
  say(`${found} They are served to an embedded kubelet, and no device is opened.`);

  const folder = mkdtempSync(join(tmpdir(), "np-"));
  const options = daemonOptions({
    ...flags,
    "plugin-directory": join(folder, "p"),
    "cdi-directory": join(folder, "cdi"),
  }, silentLogger);
  const kubelet = new Kubelet(options);
  let daemon;
  try {
    daemon = new Daemon(options);
    await kubelet.start();
    await daemon.configure(config.resources);
    const listed = () =>
      abortable(
        Promise.all(config.resources.map(({ name }) => kubelet.waitFor(name, {}, PATIENCE))),
        signal,
      );
    const views = await listed();
    const free = config.resources.find((_, i) => views[i]?.allocatable)?.name;
    const pod = free ? await kubelet.admit({ [free]: 1 }, { name: "demo" }) : undefined;
    showDevices(await explanationOf(await daemon.explain({ config, daemon: undefined })));

    await kubelet.restart();
    const started = performance.now();
    await listed();
    const ms = Math.round(performance.now() - started);
    await pod?.restartContainer();
    say(`The kubelet has restarted, and had every resource back in ${ms} ms.`);
  } finally {
    await daemon?.close();
    await kubelet.stop();
    rmSync(folder, { recursive: true, force: true });
  }
  say('Next, "nodeplug scan > config.yaml" writes a config for this host.');
}
