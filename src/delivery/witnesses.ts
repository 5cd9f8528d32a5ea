// A container can restart from its CDI spec with nobody asking nodeplug first: a claim's always
// does, and a device plugin's does after a kubelet has restarted while the daemon was down. That
// spec may be older than a replug, and /dev/ttyUSB0 may be a neighbour's stick by then. So it has
// to fail by itself once it is out of date.
//
// The one thing that a runtime checks at every start is that the source of each mount exists. A
// *witness* is a source that exists only while a device file still belongs to the same device. It
// goes into the device's directory in sysfs, back out, and on to an ordinary file:
//
//     /sys/devices/…/1-1/…/ttyUSB0/../../../…/var/lib/kubelet/…/claim.json
//
// The kernel walks a path one name at a time, so this one leads nowhere once that directory has
// gone.
//
// Simpler ways fall short. A mount of a file in /dev or /sys fails a pod with `hostUsers: false`,
// since runtimes ID-map its CDI mounts and those file systems cannot be mapped. An entry of the
// spec's `deviceNodes` that has no numbers is looked up only once, as the CDI library then keeps
// the numbers. And it refuses a link there.
//
// A running daemon keeps the spec true in any case. While it is down, the witnesses miss these
// changes, and a restarting container can get other hardware:
//
// - Hardware that is not on USB is replaced under the same name in the same place, as a disk in one
//   bay or dm-0 can be.
// - Two files of one device keep their names and swap numbers, or sysfs does not know the file, as
//   with /dev/nvidia0.
// - A USB device in the same port has come round to the same address, which takes over a hundred
//   plugs.

import { attempt } from "../core/errors.ts";
import type { HostNode } from "../core/host_node.ts";
import { asPrefix, basename, dirname, normalize, segments } from "../core/paths.ts";
import type { HostFiles } from "./host_files.ts";

/** A path into sysfs, and the directory that it ends in once its links are followed. */
interface Way {
  readonly path: string;
  readonly end: string;
}

const VFIO_GROUP = /^\/dev\/vfio\/(?:noiommu-)?(\d+)$/;
/** The directory in sysfs of the last USB device on the way to another directory. */
const USB_DEVICE = /^.*\/usb\d+(?:\/\d+-[\d.]+)+(?=\/|$)/;

/**
 * The witnesses of one device file. There are none if sysfs does not know the file.
 *
 * @param file The host path of an ordinary file, which is what the container gets mounted.
 */
export function witnessesOf(node: HostNode, file: string, host: HostFiles): string[] {
  const { type, major, minor } = node.entry, byNumber = `/sys/dev/${type}/${major}:${minor}`;
  const end = targetOf(byNumber, host), plug = end ? usbPlug(end, host) : undefined;
  // The device is in the same place, and the file's numbers have not gone to a device elsewhere.
  const own = end ? [{ path: end, end }, { path: `${byNumber}/../${basename(end)}`, end }] : [];
  // The runtime walks the kernel's own sysfs, which this process has at /sys. A host root may be a
  // copy or a made-up tree, and a directory that only it has would stop every start.
  const isWalkable = ({ path }: Way): boolean => attempt(() => host.fs.entry(path)) !== undefined;
  const walk = (ways: readonly Way[]): string[] => {
    const trips = ways.filter(isWalkable).map(({ path, end }) =>
      path + "/..".repeat(segments(end).length)
    );
    return trips.length > 0 ? [trips.join("") + file] : [];
  };
  return [
    ...walk(plug ? [...own, plug] : own),
    ...groupMembers(node, host).flatMap((member) => walk([member])),
    // If the runtime cannot take that way through sysfs, the file under /dev/bus/usb is mounted as
    // the witness. That fails a pod with `hostUsers: false`, which is the lesser harm.
    ...plug && !isWalkable(plug) ? [plug.busFile] : [],
  ];
}

/**
 * The way to a directory from the numbers of the USB device that it is under, if it is under one.
 * The kernel gives each plug the next address and so other numbers, which tells two devices in one
 * port apart.
 */
function usbPlug(directory: string, host: HostFiles): (Way & { busFile: string }) | undefined {
  const device = USB_DEVICE.exec(directory)?.[0];
  if (device === undefined) return undefined;
  const [numbers, bus, address] = ["dev", "busnum", "devnum"].map((name) =>
    attempt(() => host.fs.read(`${asPrefix(host.hostRoot)}${device}/${name}`))?.trim()
  );
  if (!numbers || !bus || !address) return undefined;
  return {
    path: `/sys/dev/char/${numbers}${directory.slice(device.length)}`,
    end: directory,
    busFile: `/dev/bus/usb/${bus.padStart(3, "0")}/${address.padStart(3, "0")}`,
  };
}

/**
 * A VFIO group's file has only a number, which goes to other functions when VFs or mediated devices
 * are made anew. What ties it to its hardware is the link to each member, in the group's directory.
 */
function groupMembers({ path }: HostNode, host: HostFiles): Way[] {
  const group = VFIO_GROUP.exec(path)?.[1];
  if (group === undefined) return [];
  const members = `/sys/kernel/iommu_groups/${group}/devices`;
  const names = attempt(() => host.fs.list(asPrefix(host.hostRoot) + members)) ?? [];
  return names.sort().flatMap((name) => {
    const path = `${members}/${name}`, end = targetOf(path, host);
    return end ? { path, end } : [];
  });
}

function targetOf(link: string, { fs, hostRoot }: HostFiles): string | undefined {
  const entry = attempt(() => fs.entry(asPrefix(hostRoot) + link));
  if (entry?.type !== "symlink") return undefined;
  return normalize(
    entry.target.startsWith("/") ? entry.target : `${dirname(link)}/${entry.target}`,
  );
}
