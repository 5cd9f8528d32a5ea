// Runs the daemon on a host that has no inotify watches to give. The stage fails unless the daemon
// notices a replug and a kubelet's restart by polling, and warns exactly once.
import assert from "node:assert/strict";
import { paths } from "../machine.ts";
import { Subject } from "../subject.ts";
import { usageOf } from "../usage.ts";
import { replug, type Settings, startDaemon } from "./daemon.ts";

/** Sets the limit on watches to 0 in a new user namespace, which leaves the host's alone. */
export async function withoutWatches({ program }: Settings): Promise<void> {
  await using subject = new Subject(paths({ devices: 10, resources: 2, directories: true }));
  const starved = 'echo 0 > /proc/sys/user/max_inotify_watches && exec "$@"';
  const log = await startDaemon(subject, ["unshare", "-Ur", "sh", "-c", starved, "sh", ...program]);
  await replug(subject);
  await subject.restartKubelet();
  await subject.listed();
  assert.equal(usageOf(subject.pid()).watches, 0);
  assert.equal(log.lines.filter((line) => line.includes("Cannot watch")).length, 1);
  console.log("With no inotify watches it polled, and warned once");
}
