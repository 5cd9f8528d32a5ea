// Refuses the keys and values of a resource in nodeplug's own format that are well formed, but do
// not go with its kind or with its other keys. An example is a `count` above 1 for `vfio`.
//
// The key `nodes` chooses among a device's files. An entry is a kind such as "tty", a glob of a
// name such as "renderD*", or a role. A role names one file whatever number the kernel gives it:
// "if0-tty0" is the first tty of USB interface 0, "dev-" begins a role of the device itself, and
// "p2-" one of the device in a hub's port 2.

import { quote } from "../../core/errors.ts";
import { nearest } from "../../core/nearest.ts";
import { isGlob, textMatcher } from "../../core/glob.ts";
import type { VfioChoice } from "../../model/spec.ts";
import type { Document, Mapping, Place } from "../document.ts";
import { shown } from "../problems.ts";
import { parseNodeEntry, type Resource } from "./native_schema.ts";

/** The keys that select hardware, of which a resource has one. */
export const KINDS = ["path", "bundle", "usb", "hub", "pci", "sysfs", "vfio", "mdev"] as const;
/** Only a program can have `devices`, so no file has that key. */
export type KindName = typeof KINDS[number] | "devices";

/**
 * The kinds whose device files have roles, and reach a container through links that nodeplug keeps.
 */
export const LINKED: readonly KindName[] = ["usb", "hub", "pci", "sysfs"];

/**
 * With `dra` each share is a device in a ResourceSlice. This is more than a node's pods can use.
 */
const MAX_DRA_COUNT = 1000;

/** Keys that only some kinds take. */
const ONLY_FOR: Readonly<Record<string, readonly KindName[]>> = {
  containerPath: ["path", ...LINKED],
  nodes: [...LINKED, "vfio", "mdev"],
  exclude: KINDS.filter((kind) => kind !== "bundle"),
  identity: ["usb", "hub"],
  allowNoIommu: ["vfio"],
  follow: ["path", "bundle", ...LINKED, "devices"],
  udev: ["path", "bundle", ...LINKED, "devices"],
  count: KINDS,
};

/** The kinds of device file whose misspellings are refused. Any other word may be a file's name. */
const COMMON_NODES = ["bus", "hub", "tty", "video", "hidraw", "sound", "input", "block", "media"];

/**
 * What stands for each way to reach a VFIO device in `nodes`, with a name and a path for a glob to
 * match.
 */
const VFIO_WAYS = {
  group: { words: ["group", "vfio"], samples: ["1", "vfio/1"] },
  iommufd: { words: ["iommufd", "iommu", "vfio-dev"], samples: ["vfio0", "vfio/devices/vfio0"] },
} as const;

/** The resource's kind, unless it has none or several. Refuses keys that do not suit it. */
export function checkKeys(
  document: Document,
  typed: Mapping,
  { place, hasDevices }: { place: Place; hasDevices: boolean },
): KindName | undefined {
  const [kind, second] = [
    ...hasDevices ? ["devices" as const] : [],
    ...KINDS.filter((kind) => kind in typed),
  ];
  if (kind === undefined) {
    const misspelt = Object.keys(typed).some((key) => nearest(key, KINDS) && key !== "with");
    if (!misspelt) document.refuse(place, `A resource needs one of ${KINDS.join(", ")}`);
    return undefined;
  }
  if (second) {
    document.refuse([typed, second, "key"], `A resource has ${kind} or ${second}, not both`);
    return undefined;
  }
  for (const [key, kinds] of Object.entries(ONLY_FOR)) {
    if (!(key in typed) || kinds.includes(kind)) continue;
    const list = kinds.filter((kind) => kind !== "devices").join(", ").replace(
      /, (?=\w+$)/,
      " and ",
    );
    document.refuse([typed, key, "key"], `${key} is for ${list}, not for ${kind}`);
  }
  return kind;
}

/** Refuses values that contradict each other or the kind. */
export function checkValues(
  document: Document,
  typed: Mapping,
  { kind, resource }: { kind: KindName; resource: Resource },
): void {
  const refuse = (key: string, why: string) => document.refuse([typed, key], `${key}: ${why}`);
  const { containerPath, count = 1, mounts = [], nodes = [], identity } = resource;
  if (LINKED.includes(kind) && typeof containerPath === "string") {
    const example = `{ ${kind === "usb" ? "tty" : quote(nodes[0] ?? "*")}: ${
      quote(containerPath)
    } }`;
    refuse("containerPath", `a ${kind} device can have several device files; write ${example}`);
  }
  if (kind === "path" && typeof containerPath === "object") {
    refuse("containerPath", "expected one path, since a path is only one device file");
  }
  if ((kind === "vfio" || kind === "mdev") && count > 1) {
    refuse("count", "an IOMMU group has one user at a time, so it cannot be shared");
  }
  if (resource.dra && count > MAX_DRA_COUNT) {
    refuse(
      "count",
      `with dra each share is a device in the API server, so give at most ${MAX_DRA_COUNT}`,
    );
  }
  if (kind === "hub" && identity === "serial") refuse("identity", "a hub is named by its port");
  for (const key of ["owner", "mode", "dra"] as const) {
    if ((resource[key] ?? false) === false || resource.cdi !== false) continue;
    refuse(key, 'it is delivered through CDI, so remove "cdi: false"');
  }
  if (new Set(mounts.map((mount) => mount.containerPath ?? mount.path)).size < mounts.length) {
    refuse("mounts", "two of them have one container path");
  }
  const inTheWay = resource.udev &&
    mounts.map(({ path, containerPath = path }) => containerPath).find(meetsUdev);
  if (inTheWay) {
    refuse("mounts", `udev: true gives the container its own ${inTheWay}, so remove that mount`);
  }
  const outside = resource.follow && placesOf(resource).find((path) => !/^(\/dev\/|\{)/.test(path));
  if (outside) {
    const why = `device files are made only in a container's /dev, and ${
      shown(outside)
    } is outside it`;
    refuse("follow", `${why}; give a containerPath below /dev`);
  }

  for (const [i, entry] of nodes.entries()) {
    const why = whyNoNode(kind, entry);
    const place: Place = Array.isArray(typed.nodes) ? [typed.nodes, i] : [typed, "nodes"];
    if (why) document.refuse(place, `nodes: ${why}`);
  }
  const placed = LINKED.includes(kind) && typeof containerPath === "object" ? containerPath : {};
  for (const entry of Object.keys(placed)) {
    const isLeftOut = nodes.length > 0 && !nodes.includes(entry) &&
      [entry, ...nodes].every((word) => COMMON_NODES.includes(word));
    const why = isLeftOut
      ? `nodes leaves out ${entry}`
      : whyNoNode(kind, parseNodeEntry(entry) ?? entry);
    if (why) document.refuse([typed.containerPath, entry, "key"], `containerPath: ${why}`);
  }
}

/** Whether a container path is in /run/udev, under either of its names. */
function meetsUdev(containerPath: string): boolean {
  return /^(\/var)?\/run\/udev(\/|$)/.test(containerPath);
}

/** The container paths that the config gives a device's own files, as they were written. */
function placesOf({ path, bundle, containerPath }: Resource): string[] {
  if (typeof containerPath === "object") return Object.values(containerPath);
  return (path ?? bundle ?? []).map((entry) => entry.containerPath ?? containerPath ?? entry.path);
}

/** The ways to reach a VFIO device that the entries of `nodes` ask for. */
export function vfioWays(entries: readonly string[]): NonNullable<VfioChoice["nodes"]> {
  return (["group", "iommufd"] as const).filter((way) => {
    const { words, samples } = VFIO_WAYS[way];
    return entries.some((entry) =>
      words.some((word) => word === entry) ||
      (isGlob(entry) && textMatcher(entry)(samples[entry.includes("/") ? 1 : 0]))
    );
  });
}

/** Why no file of a device of this kind could ever be the one that `entry` names. */
function whyNoNode(kind: KindName, entry: string): string | undefined {
  if (kind === "vfio" || kind === "mdev") {
    return vfioWays([entry]).length > 0
      ? undefined
      : `expected group or iommufd, not ${shown(entry)}`;
  }
  if (!LINKED.includes(kind)) return undefined;
  const isPort = /^p[\d.]+-/.test(entry), isInterface = /^if\d+-/.test(entry);
  if (kind === "hub" && (isInterface || entry.startsWith("dev-"))) {
    return `a role behind a hub begins with its port, as in ${shown(`p1-${entry}`)}`;
  }
  if ((isPort && kind !== "hub") || (isInterface && kind !== "usb")) {
    return `${shown(entry)} is a role for ${isPort ? "hub" : "usb"}, not for ${kind}`;
  }
  const isRole = (isPort || isInterface || entry.startsWith("dev-")) && !isGlob(entry);
  if (isRole && !/^(p[\d.]+-(bus|hub3?)|(p[\d.]+-)?(if\d+|dev)-.*\d)$/.test(entry)) {
    return `${shown(entry)} is no role; explain shows them, such as "${
      isPort ? "p1-" : ""
    }if0-tty0"`;
  }
  const isWord = (kind === "usb" || kind === "hub") && /^[a-z]+$/i.test(entry);
  const meant = isWord && !COMMON_NODES.includes(entry) && nearest(entry, COMMON_NODES);
  return meant
    ? `${shown(entry)} is no kind of device file; did you mean ${quote(meant)}?`
    : undefined;
}
