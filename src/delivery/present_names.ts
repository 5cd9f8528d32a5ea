// The second name that a container gets for a device file which the kernel has renamed, so that a
// program which finds the device through sysfs can open it. model/renamed.ts says which files get
// one.

import { needsPresentName } from "../model/renamed.ts";
import type { Placement } from "./container_view.ts";
import type { Member } from "./restart.ts";
import { udevNames } from "./udev.ts";

/**
 * One container's renamed device files at their present names.
 *
 * @param placed All else that the container has of the resource. A present name never displaces
 *   one.
 */
export function presentNames(
  members: readonly Member[],
  placed: readonly Placement[],
): Placement[] {
  if (members[0]?.response.udev) return udevNames(members, placed);
  const taken = new Set(placed.map(({ containerPath }) => containerPath));
  return members.flatMap(({ hardware, response }) =>
    hardware.paths
      .filter((now) => needsPresentName(response, now) && !now.isNameTaken && !taken.has(now.path))
      .map((path) => ({ hardware, path, containerPath: path.path }))
  );
}
