// A device file that the kernel has renamed. After a replug, a camera that was granted as
// /dev/video0 may be video2, and the replayed response still puts it at /dev/video0. A program that
// finds its device through sysfs then opens /dev/video2, so the container should have that name
// too. With `udev`, that holds for every device file, and for its links.

import { type GrantedResponse, isNamedBy } from "./entry.ts";
import type { DevicePath } from "./hardware.ts";
import type { ResourceSpec } from "./spec.ts";

/**
 * The kinds of device file that some programs open by the name in sysfs, and others by a path from
 * their config. Ttys and disks are not among them: programs list those in /dev, and would find each
 * twice.
 */
const LOOKED_UP = new Set([
  ...["hidraw", "usbmisc", "input", "js", "mouse"],
  ...["video", "media", "v4l-subdev", "sound"],
  ...["iio", "uio", "ptp"],
]);

/**
 * Whether a container should have a path under the host's present name. Not if `containerPath`
 * names it.
 */
export function needsPresentName(response: GrantedResponse, now: DevicePath): boolean {
  if (!LOOKED_UP.has(now.kind ?? "")) return false;
  const granted = response.paths.find((one) => isNamedBy(one, now));
  return granted !== undefined && granted.containerPath === granted.path &&
    now.containerPath === now.path;
}

/** The names that a container should have for a path, apart from those that its response gave. */
export function newNamesFor(response: GrantedResponse, now: DevicePath): string[] {
  if (!response.udev) {
    const isNew = needsPresentName(response, now) &&
      !response.paths.some(({ path }) => path === now.path);
    return isNew ? [now.path] : [];
  }
  const links = (now.udev ?? []).flatMap(({ record }) => record?.links ?? []);
  const granted = response.paths.find((one) => isNamedBy(one, now))?.containerPath;
  return now.shared ? [] : [now.target, ...links].filter((name) => name !== granted);
}

/**
 * The container paths of a response that were only the kernel's names at the time, and that its
 * device files have left. Another device of the container may take them. A device file leaves its
 * name if the resource has `udev`, and CDI or `follow` can give it the new one, or if the config
 * asks for CDI alone.
 */
export function namesLeftBy(
  { source, keepsPaths, follow }: ResourceSpec,
  { udev, cdi, paths }: GrantedResponse,
  present: readonly DevicePath[],
): string[] {
  const movesWithKernel = udev ? cdi !== undefined || follow : cdi === "only" && !keepsPaths;
  if (!movesWithKernel || !("containerPaths" in source)) return [];
  const chosen = Object.values(source.containerPaths);
  return paths
    .filter(({ role, path, containerPath }) =>
      role && containerPath === path && !chosen.includes(path)
    )
    .filter((granted) =>
      !present.some((now) => isNamedBy(granted, now) && now.path === granted.path)
    )
    .map(({ containerPath }) => containerPath);
}
