// What `udev: true` adds to an Allocate response and to a CDI spec: more names for each device
// file, and the mounts of the container's own folder. src/udev keeps what is in that folder.
//
// udev's links come in two ways. Those in a directory such as /dev/serial/by-id are real links, in
// a directory that is mounted from the folder. Nothing can be mounted for a link such as
// /dev/zigbee, so there the container gets the device file under that name too.
//
// A response can have a CDI name beside its device files, and nothing tells whether the runtime has
// CDI on. After a replug the container has the new kernel names if it has, and only the first ones
// if not. So the folder then has two views. The response mounts the one for the first names, and
// the CDI spec replaces those mounts with the one for the new names.

import type { Mount } from "../core/device.ts";
import { safeName } from "../core/ids.ts";
import { dirname, join } from "../core/paths.ts";
import { type ClaimRequest, type GrantedResponse, isNamedBy } from "../model/entry.ts";
import type { DevicePath } from "../model/hardware.ts";
import { linkDirectoryOf, type UdevDevice, USUAL_DIRECTORIES } from "../model/udev.ts";
import type { Placement } from "./container_view.ts";
import type { Layout } from "./layout.ts";
import type { Member } from "./restart.ts";

/** Where in a container's folder the view is that its CDI spec mounts. */
export const CDI_VIEW = "/cdi";

/**
 * The name of the folder for one container's IDs of a resource. The kubelet stores it in the
 * response.
 */
export function pluginFolder(ids: readonly string[]): string {
  return safeName(ids.toSorted()[0] ?? "");
}

/** The name of the folder for one request of a claim. */
export function claimFolder({ uid, request }: Pick<ClaimRequest, "uid" | "request">): string {
  return `claim-${safeName(`${uid} ${request}`)}`;
}

/** The mounts of a container's folder, which is at `folder` on the host. */
export function udevMounts(members: readonly Member[], folder: string): Required<Mount>[] {
  return ["/run/udev", ...linkDirectories(members)].map((containerPath) => (
    { path: folder + containerPath, containerPath, readOnly: true }
  ));
}

/** The mounts of a device plugin's CDI spec. There are none while the response's own are true. */
export function cdiViewMounts(members: readonly Member[], layout: Layout): Required<Mount>[] {
  const ids = members.flatMap(({ response }) => response.udev?.id ?? []);
  if (ids.length < members.length || members.flatMap(outdatedNamesOf).length === 0) return [];
  return udevMounts(members, layout.onHost(join(layout.udevFolders, pluginFolder(ids))) + CDI_VIEW);
}

/**
 * The kernel's names that a response listed, and whose device files have others by now. The kubelet
 * repeats them at every start, so each leads to its first device unless a CDI spec or following
 * replaces it.
 */
export function outdatedNamesOf({ hardware, response }: Member): string[] {
  if (response.cdi === "only") return [];
  return response.paths.flatMap((granted) => {
    const name = granted.target ?? granted.path;
    return hardware.paths.some((now) => isNamedBy(granted, now) && now.target === name) ? [] : name;
  });
}

/** The directories of links that are mounted for some hardware. */
export function linkDirectories(members: readonly Member[]): string[] {
  const directories = members.flatMap(({ hardware, response }) =>
    hardware.paths.flatMap(udevDevicesOf).flatMap(({ subsystem, record }) => [
      ...Object.hasOwn(USUAL_DIRECTORIES, subsystem) ? USUAL_DIRECTORIES[subsystem] ?? [] : [],
      ...record?.links.flatMap((link) => linkDirectoryOf(link) ?? []) ?? [],
    ]).filter((directory) => !isDeviceFile(directory, response) && !isShutOut(directory, response))
  );
  return [...new Set(directories)].sort();
}

/**
 * One container's device files at the kernel's names, and at those of their links that are device
 * files.
 *
 * @param placed All else that the container has of the resource. A name never displaces one.
 */
export function udevNames(members: readonly Member[], placed: readonly Placement[]): Placement[] {
  const taken = new Set(placed.map(({ containerPath }) => containerPath));
  // Two twins can claim one link, and then the first has it.
  return members.flatMap(namesOf).filter(({ containerPath }) =>
    taken.size < taken.add(containerPath).size
  );
}

/** What udev knows of the device files that a path has now. */
export function udevDevicesOf({ udev = [], nodes }: DevicePath): UdevDevice[] {
  return udev.filter(({ node }) => nodes.some(({ path }) => path === node.path));
}

/** Whether a link is given as a device file, since no directory of links is mounted where it is. */
export function isDeviceFile(link: string, { udev }: GrantedResponse): boolean {
  const directory = linkDirectoryOf(link);
  return directory === undefined || udev?.occupied.includes(directory) === true;
}

/**
 * Whether a link cannot be given at all, because the container may have a device file where the
 * link needs a directory. For example, a container path of /dev/serial leaves no room for
 * /dev/serial/by-id.
 */
export function isShutOut(link: string, { udev }: GrantedResponse): boolean {
  return udev?.occupied.includes(dirname(linkDirectoryOf(link) ?? link)) === true &&
    linkDirectoryOf(link) !== undefined;
}

/** The paths in `with` belong to no one device, so they get no further names. */
function namesOf({ hardware, response }: Member): Placement[] {
  const isGiven = (path: DevicePath): boolean =>
    !path.retained || response.paths.some((granted) => isNamedBy(granted, path));
  const own = hardware.paths.filter((path) => !path.shared && !path.isNameTaken && isGiven(path));
  return own.flatMap((path) => [
    { hardware, path, containerPath: path.target },
    ...udevDevicesOf(path).flatMap(({ node, record }) => {
      // The path may be a directory, and a link leads to one of the device files in it.
      const single = node.path === path.target
        ? path
        : { ...path, path: node.path, target: node.path, nodes: [node], optional: false };
      return (record?.links ?? [])
        .filter((link) => isDeviceFile(link, response) && !isShutOut(link, response))
        .map((containerPath) => ({ hardware, path: single, containerPath }));
    }),
  ]);
}
