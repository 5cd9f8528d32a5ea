// Measures the daemon from outside, prints each figure beside its target, and fails if one is
// missed. It takes about nine minutes.
//
//   sudo npm run bench -- --peer ./generic-device-plugin
//
// `--peer` is a build of generic-device-plugin to compare with. Without it, the summary names the
// targets that could not be checked. `--only vfio,memory` picks some of the parts below, and
// `--daemon` gives another command to measure in place of build/nodeplug.
//
// Each plugin runs against the test kubelet, with only PATH in its environment, on a made-up /sys
// and /dev under /dev/shm. Root is needed to make the device files, which are never opened. Four
// pods hold devices, unless a part says otherwise. Times are medians. CPU time is that of all
// threads, and counts until the process is at rest again. The file of each part opens with the rest
// of its method.
import process from "node:process";
import { parseArgs } from "node:util";
import { messageOf } from "../../src/core/errors.ts";
import { besideBareServer, byDevices, byGrants } from "./calls.ts";
import { DAEMON_OPTION, needRoot, pick, words } from "./flags.ts";
import { withHooks } from "./hooks.ts";
import { hotPlug } from "./hot_plug.ts";
import { memoryAtStart } from "./memory.ts";
import { besidePeer, idle } from "./peer.ts";
import { conclude, fail } from "./report.ts";
import { SCENARIOS } from "./scenarios.ts";
import { DAEMON_FLAGS } from "./subject.ts";
import { withUdev } from "./udev.ts";
import { interrupted } from "./waiting.ts";

const PEER_FLAGS = words("--config {generic} --plugin-directory {dir} --listen 127.0.0.1:0");

const { values } = parseArgs({
  options: {
    daemon: DAEMON_OPTION,
    peer: { type: "string" },
    only: { type: "string", multiple: true },
  },
});
const daemon = [...words(values.daemon), ...DAEMON_FLAGS];
const peer = values.peer === undefined ? undefined : [...words(values.peer), ...PEER_FLAGS];

const parts: Record<string, () => Promise<void>> = {
  ...Object.fromEntries(
    Object.entries(SCENARIOS).map(([name, scenario]) => [name, () => hotPlug(daemon, scenario)]),
  ),
  "peer-1000": () => besidePeer({ daemon, peer }, 1000),
  "peer-10000": () => besidePeer({ daemon, peer }, 10_000),
  idle: () => idle({ daemon, peer }),
  shared: () => besideBareServer(daemon),
  devices: () => byDevices(daemon),
  grants: () => byGrants(daemon),
  udev: () => withUdev(daemon),
  hooks: () => withHooks(daemon),
  memory: () => memoryAtStart(daemon),
};

needRoot();
for (const name of pick(Object.keys(parts), values.only)) {
  await parts[name]?.().catch((error) => {
    interrupted.throwIfAborted();
    fail(`${name}: ${messageOf(error)}`);
  });
}
process.exitCode = conclude();
