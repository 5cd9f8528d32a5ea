// The second name that a container gets for a device file which the kernel has renamed. After a replug,
// a camera that was granted as /dev/video0 may be video2, and the replayed response still puts it at
// /dev/video0. A program that finds its device through sysfs then opens /dev/video2, so it gets that too.

import { isNamedBy } from "../model/entry.ts";
import type { Placement } from "./container_view.ts";
import type { Member } from "./restart.ts";

/**
 * The kinds of device file that some programs open by the name in sysfs, and others by a path from their
 * config. Ttys and disks are not among them: programs list those in /dev, and would find each twice.
 */
const LOOKED_UP = new Set([
  ...["hidraw", "usbmisc", "input", "js", "mouse"],
  ...["video", "media", "v4l-subdev", "sound"],
  ...["iio", "uio", "ptp"],
]);

/**
 * One container's renamed device files at their present names, unless `containerPath` names them.
 *
 * @param placed All else that the container has. A present name never displaces one of these.
 */
export function presentNames(
  members: readonly Member[],
  placed: readonly Placement[],
): Placement[] {
  const taken = new Set(placed.map(({ containerPath }) => containerPath));
  return members.flatMap(({ hardware, response }) =>
    hardware.paths.filter((now) => {
      const granted = response.paths.find((one) => isNamedBy(one, now));
      const hasKernelName = granted !== undefined && granted.containerPath === granted.path &&
        now.containerPath === now.path;
      return hasKernelName && LOOKED_UP.has(now.kind ?? "") && !taken.has(now.path);
    }).map((path) => ({ hardware, path, containerPath: path.path }))
  );
}
