// A device file that the kernel has renamed. After a replug, a camera that was granted as /dev/video0
// may be video2, and the replayed response still puts it at /dev/video0. A program that finds its
// device through sysfs then opens /dev/video2, so the container should have that name too.

import { type GrantedResponse, isNamedBy } from "./entry.ts";
import type { DevicePath } from "./hardware.ts";

/**
 * The kinds of device file that some programs open by the name in sysfs, and others by a path from their
 * config. Ttys and disks are not among them: programs list those in /dev, and would find each twice.
 */
const LOOKED_UP = new Set([
  ...["hidraw", "usbmisc", "input", "js", "mouse"],
  ...["video", "media", "v4l-subdev", "sound"],
  ...["iio", "uio", "ptp"],
]);

/** Whether a container should have a path under the host's present name. Not if `containerPath` names it. */
export function needsPresentName(response: GrantedResponse, now: DevicePath): boolean {
  if (!LOOKED_UP.has(now.kind ?? "")) return false;
  const granted = response.paths.find((one) => isNamedBy(one, now));
  return granted !== undefined && granted.containerPath === granted.path &&
    now.containerPath === now.path;
}
