// Works out what is in the folder that a container's /run/udev and directories of links are mounted
// from. The folder is laid out as the container sees it:
//
//     run/udev/control                 an empty file, without which libudev listens for no events
//     run/udev/data/c188:0             the record of each device file, and of each device above it
//     run/udev/tags/seat/c13:64        an empty file for each tag, by which libudev lists devices
//     dev/serial/by-id/usb-FTDI_…      a relative link to the device file
//     cdi/                             the same again, as a runtime with CDI on has it after a
//                                      replug; delivery/udev.ts says why

import { segments } from "../core/paths.ts";
import { nodesAt, place } from "../delivery/container_view.ts";
import { presentNames } from "../delivery/present_names.ts";
import { atGrantedPlaces, atRestart, type Member } from "../delivery/restart.ts";
import {
  CDI_VIEW,
  isDeviceFile,
  isShutOut,
  linkDirectories,
  outdatedNamesOf,
  udevDevicesOf,
} from "../delivery/udev.ts";
import { linkDirectoryOf, type UdevRecord } from "../model/udev.ts";
import { formatRecord } from "./records.ts";

/** What a folder has. Each path is the container's own, and is to be made below the folder. */
export interface Contents {
  readonly directories: readonly string[];
  /** The text of each file. */
  readonly files: ReadonlyMap<string, string>;
  /** The target of each link. */
  readonly links: ReadonlyMap<string, string>;
}

/** What a container has from each Allocate response, or from each request of a claim. */
type Parts = readonly (readonly Member[])[];

/**
 * @param hasCdiView Whether the folder has a view for CDI already, which a running container may
 *   have mounted.
 */
export function contentsFor(parts: Parts, { hasCdiView }: { hasCdiView: boolean }): Contents {
  const members = parts.flat();
  const withCdi = viewOf(parts);
  const isRenamed = members.some((member) => outdatedNamesOf(member).length > 0);
  if (!isRenamed && !hasCdiView) return withCdi;

  // A container that has anything by CDI alone does not start at all with CDI off.
  const mayLackCdi = isRenamed && members.every(({ response }) => response.cdi !== "only");
  const plain = mayLackCdi
    ? viewOf(parts.map((part) => part.map((one) => withoutCdi(one, members))))
    : withCdi;
  const inCdiView = (entries: ReadonlyMap<string, string>): [string, string][] =>
    [...entries].map(([path, value]) => [CDI_VIEW + path, value]);
  return {
    directories: [...plain.directories, ...withCdi.directories.map((path) => CDI_VIEW + path)],
    files: new Map([...plain.files, ...inCdiView(withCdi.files)]),
    links: new Map([...plain.links, ...inCdiView(withCdi.links)]),
  };
}

/**
 * One piece of a container's hardware, as the container has it if the runtime has CDI off.
 *
 * Shared hardware has one CDI spec for many containers, so that spec cannot mount one container's
 * cdi/ folder. What is made here must then be true with CDI on as well. It usually is, since the
 * name that a device file had at the grant leads to its device either way. It is not if CDI gives
 * that name to another of the container's devices, or gives the new name an owner that the old one
 * lacks. Such hardware is left as CDI has it.
 */
function withoutCdi(member: Member, all: readonly Member[]): Member {
  const { spec, response } = member;
  const names = all.flatMap(({ hardware }) => hardware.paths.map(({ target }) => target));
  const isTrueWithCdi = !spec.ownership &&
    !outdatedNamesOf(member).some((name) => names.includes(name));
  return response.udev?.id ?? isTrueWithCdi
    ? { ...member, response: { ...response, cdi: undefined } }
    : member;
}

function viewOf(parts: Parts): Contents {
  const members = parts.flat();
  const hostPathAt = new Map(parts.flatMap(deviceFilesOf));
  const inUse = new Set([...hostPathAt.keys(), ...members.flatMap(outdatedNamesOf)]);
  const records = new Map<string, UdevRecord>();
  const links = new Map<string, string>();

  for (const { hardware, response } of members) {
    const devices = hardware.paths.flatMap((path) =>
      udevDevicesOf(path).map((device) => ({ ...device, isNameTaken: path.isNameTaken }))
    );
    for (const { node, record, parents, isNameTaken } of devices) {
      const paths = [...hostPathAt].filter(([, from]) => from === node.path).map(([path]) => path);
      const target = paths.includes(node.path) ? node.path : paths[0];
      if (target === undefined) continue;
      const own = record?.links.filter((link) =>
        isDeviceFile(link, response) ? paths.includes(link) : !isShutOut(link, response)
      ) ?? [];
      for (const link of own) {
        if (linkDirectoryOf(link) && !links.has(link)) {
          links.set(link, relativePath(link, target));
        }
      }
      // A program that finds the record opens the kernel's name, which must not be another device.
      if (target !== node.path && (isNameTaken || inUse.has(node.path))) {
        continue;
      }
      for (const parent of parents) {
        if (!records.has(parent.id)) {
          records.set(parent.id, parent);
        }
      }
      if (record) {
        records.set(record.id, { ...record, links: own });
      }
    }
  }

  const files = new Map([["/run/udev/control", ""]]);
  for (const record of records.values()) {
    files.set(`/run/udev/data/${record.id}`, formatRecord(record));
    for (const tag of record.tags) files.set(`/run/udev/tags/${tag}/${record.id}`, "");
  }
  return { directories: ["/run/udev/data", ...linkDirectories(members)], files, links };
}

/**
 * The device files that one part gives a container, each as its path there and its path on the
 * host.
 */
function deviceFilesOf(members: readonly Member[]): [string, string][] {
  const { spec, response } = members[0] ?? {};
  // With neither CDI nor following, a container has only what its response lists.
  const getsNewNames = response?.cdi !== undefined || spec?.follow === true;
  const placed = place(
    getsNewNames ? atRestart(members) : members.map((one) => atGrantedPlaces(one, (path) => path)),
  );
  return [...placed, ...getsNewNames ? presentNames(members, placed) : []]
    .flatMap(nodesAt)
    .map(({ containerPath, node }) => [containerPath, node.path]);
}

/** The way from a link to its target, as udev writes it: "../../ttyUSB0". */
function relativePath(link: string, target: string): string {
  const from = segments(link).slice(0, -1);
  const to = segments(target);
  const differing = from.findIndex((name, i) => name !== to[i]);
  const common = differing < 0 ? from.length : differing;
  return [...from.slice(common).map(() => ".."), ...to.slice(common)].join("/");
}
