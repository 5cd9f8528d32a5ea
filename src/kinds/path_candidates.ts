// Where to look for a device that was granted by its path, once that path leads somewhere else. It
// may be behind any other device file of its sort, such as /dev/ttyUSB1 in place of /dev/ttyUSB0.

import { type HostNode, nodeNumber } from "../core/host_node.ts";
import { dirname } from "../core/paths.ts";
import { presentNodes } from "../host/device_nodes.ts";
import type { Host } from "../host/host.ts";
import { Ranks } from "../host/place.ts";
import { nodesOf, type UsbDevice } from "../host/usb.ts";
import { compare } from "../model/compare.ts";
import { type Evidence, hasName, isNamedByAttributes } from "../model/evidence.ts";
import type { Granted } from "../model/finding.ts";
import { evidenceIn, type Keys } from "../model/keys.ts";
import { evidenceOfNode } from "./evidence.ts";
import { type Candidate, hasLasted } from "./identify.ts";

/** The sort of a device file, as it is stored: "block", or "char" with the major number. */
export function familyOf({ entry }: HostNode): string {
  return entry.type === "block" ? "block" : `char/${entry.major}`;
}

/** One device file as a candidate. */
export function candidateAt(host: Host, node: HostNode, granted: Granted): Candidate<HostNode> {
  const evidence = evidenceOfNode(host, node);
  return { device: node, evidence, nodes: [node], lasted: hasLasted([node], granted) };
}

/** The granted device files that have lasted, and that no granted path leads to any more. */
export function unreached(host: Host, granted: Granted): HostNode[] {
  const targets = granted.paths.flatMap(({ path }) => host.tree.resolve(path)?.path ?? []);
  return granted.nodes.filter(({ path }) =>
    !targets.some((target) => path === target || path.startsWith(`${target}/`))
  );
}

/**
 * The devices that may be the granted one, apart from the one that its path leads to.
 *
 * @param options.owners The USB devices that may have it, if it was on USB.
 */
export function otherCandidates(
  host: Host,
  here: Candidate<HostNode>,
  { granted, keys, owners }: { granted: Granted; keys: Keys; owners: readonly UsbDevice[] },
): Candidate<HostNode>[] {
  const before = evidenceIn(keys);
  // The files behind a bundle's other paths have lasted too, but they are not this path's device.
  const own = { ...granted, nodes: unreached(host, granted) };
  const onUsb = owners.flatMap((owner) => presentNodes(nodesOf(owner)))
    .map((node) => candidateAt(host, node, own));
  const elsewhere = candidatesLike(host, keys, { granted: own, present: here.device });
  // Release 0.2.0 did not record the part, but a path leads to the same sort of part each time.
  const part = before.part ?? here.evidence.part;
  return [...onUsb, ...elsewhere].filter((other) =>
    nodeNumber(other.device.entry) !== nodeNumber(here.device.entry) &&
    other.evidence.part === part &&
    compare(before, { ...other, lasted: false }).is !== "other"
  );
}

/**
 * The devices that may be the granted one, among all block devices or all with its major number.
 * This can read them all, so it is only for a path that no longer leads to its device.
 *
 * @param present What the path leads to now. Many drivers get another major number at each boot.
 */
export function candidatesLike(
  host: Host,
  keys: Keys,
  { granted, present }: { granted: Granted; present: HostNode | undefined },
): Candidate<HostNode>[] {
  const { path = "", family } = keys;
  if (family === undefined) return [];
  // A renumbered device comes back beside its old file. Looking there has this search run again
  // when it does.
  const beside = host.tree.resolve(dirname(path).replace(/\/(disk\/)?by-[^/]*$/, ""));
  if (beside) host.tree.directory(beside.path).children(() => true, 1);

  const type = family === "block" ? "block" : "char";
  const families = [family, present && familyOf(present)];
  const lasting = new Set(granted.nodes.map(({ entry }) => nodeNumber(entry)));
  const ranks = new Ranks(host.sys);
  const home = onlyDirectoryOf(evidenceIn(keys));
  const atHome = home && host.sys.read(`${home}/dev`);
  return host.sys.list(`/sys/dev/${type}`).flatMap((name) => {
    // Only its numbers are known, which is all that sysfs and the list of suspects go by.
    const [major = 0, minor = 0] = name.split(":").map(Number);
    const entry = { type, major, minor, mode: 0, uid: 0, gid: 0, stamp: 0 } as const;
    const node = { path: "", entry };
    if (!families.includes(familyOf(node))) return [];
    const lasted = lasting.has(nodeNumber(entry));
    if (home !== undefined && name !== atHome && !lasted) return [];
    return { device: node, evidence: evidenceOfNode(host, node, ranks), nodes: [node], lasted };
  });
}

/**
 * The one directory of sysfs at which a device can be recognized, if there is only one. A virtual
 * device with no name, such as a macvtap or a loop device, is known by its place alone. A host can
 * have a thousand of those, and reading the others would only delay its container's loss of it.
 */
function onlyDirectoryOf(granted: Evidence): string | undefined {
  const { bus, place } = granted;
  if (bus !== "virtual" || place === undefined) return undefined;
  if (hasName(granted) || isNamedByAttributes(granted)) return undefined;
  return `/sys/devices/virtual/${place}`;
}
