// Where to look for the device that a pod of a `sysfs` resource was granted. A device of a bus or a
// class is called a member of that subsystem. The candidates are the members that have the granted
// one's name, such as its wwid, and those in its place. The host's cache narrows them down, and
// only those few are read afresh.

import { presentNodes } from "../host/device_nodes.ts";
import type { Host } from "../host/host.ts";
import { above, isVirtual, usbDeviceAbove } from "../host/names.ts";
import { Ranks, withoutRanks } from "../host/place.ts";
import type { Member } from "../host/subsystems.ts";
import {
  type Evidence,
  hasName,
  hasOwnName,
  isNamedByAttributes,
  shareName,
} from "../model/evidence.ts";
import type { Granted, Missing } from "../model/finding.ts";
import { evidenceIn, type Keys, memberId, memberKeys } from "../model/keys.ts";
import type { SysfsSource } from "../model/spec.ts";
import { evidenceAt } from "./evidence.ts";
import { type Candidate, hasLasted, identify } from "./identify.ts";
import { GONE } from "./kind.ts";
import { suspectsOf } from "./suspects.ts";
import { placeName } from "./sysfs_names.ts";
import {
  attributesIn,
  attributesMatched,
  candidatesOf,
  hasAttributesOf,
  hasNameOf,
  membersOf,
} from "./sysfs_rules.ts";
import { usbOwners } from "./usb_candidates.ts";

/** A granted member that is there, and what to know it by from now on. */
interface FoundMember {
  readonly member: Member;
  readonly keys: Keys;
}

/** Tells which member of a subsystem a grant stands for. */
export function findMember(
  host: Host,
  source: SysfsSource,
  granted: Granted,
): FoundMember | Missing {
  const [keys = {}] = granted.keys;
  const { family } = keys;
  if (family === undefined) return findByName(host, source, granted.name);
  const { owners, evidence: before } = usbOwners(host, evidenceIn(keys));
  const ownerNames = owners.map(({ name }) => name);
  const recorded = Object.keys(before.attributes ?? {});
  const attributes = [...attributesIn([...source.selectors, ...source.exclude ?? []]), ...recorded];
  const members = membersOf(host, [family], attributes);

  const shape = withoutRanks(before.place ?? "");
  const isInPlace = ({ place, directory }: Member): boolean =>
    place === shape && (!before.usb || ownerNames.includes(usbDeviceAbove(directory) ?? ""));
  const isNamed = hasOwnName(before) || isNamedByAttributes(before);
  const hasItsName = (member: Member): boolean =>
    isNamed && (member.unread !== undefined || mayHaveName(before, member));

  const ranks = new Ranks(host.sys);
  const candidatesAmong = (some: readonly Member[]): Candidate<Member>[] =>
    some.flatMap((member) => {
      const nodes = host.devices.get(member.directory).nodes;
      // Under multipath, each hidden path to an NVMe disk has the disk's wwid and no device file.
      if (nodes.length === 0 && !isInPlace(member)) return [];
      const evidence = evidenceAt(host, member.directory, { attributes, ranks });
      const present = presentNodes(nodes);
      return { device: member, evidence, nodes: present, lasted: hasLasted(present, granted) };
    });
  const mayBeGranted = ({ device, lasted }: Candidate<Member>): boolean => {
    if (lasted || hasName(before)) return true;
    // Attributes such as `ro` fit many virtual devices, so the rest of the selector has to fit too.
    if (isNamedByAttributes(before)) return hasNameOf(source.selectors, device);
    // Release 0.2.0 did not record attributes, but the granted device had those of one of the
    // selectors.
    return recorded.length > 0 || hasAttributesOf(source.selectors, device);
  };

  // Hundreds of members can share a place or a cloned name, so the likely search is tried by
  // itself. For a device with no name, that is the one above a granted device file which has
  // lasted.
  const likely = members.devices(isNamed && !before.cloned ? hasItsName : isInPlace);
  let candidates = isNamed
    ? candidatesAmong(likely)
    : candidatesAmong(aboveGrantedNodes(host, likely, granted)).filter(({ lasted }) => lasted);
  let found = identify(before, candidates.filter(mayBeGranted));
  if (!found.device) {
    const related = members.devices((member) => hasItsName(member) || isInPlace(member));
    candidates = candidatesAmong(related);
    found = identify(before, candidates.filter(mayBeGranted));
  }

  if (found.device) {
    const matched = attributesMatched(source.selectors, found.device);
    // A device that is no longer selected is still known by the values that it was selected by.
    const values = matched.length > 0 ? pick(found.evidence, matched) : before.attributes;
    const evidence = { ...found.evidence, attributes: values };
    return { member: found.device, keys: memberKeys(evidence, family) };
  }
  const lacksDriver = found.problem === GONE && !isNamed && !found.evidence.cloned &&
    owners.some(({ strings }) => strings?.serial === before.usb?.serial);
  return {
    problem: lacksDriver ? "its USB device is there, but no driver has made it" : found.problem,
    unsure: found.unsure || (!isNamed && owners.some(({ strings }) => strings?.unknown)),
    keys: [{ ...keys, cloned: found.evidence.cloned }],
    suspects: suspectsOf(host, before, candidates),
  };
}

/** Those of some members that a granted device file lies below. */
function aboveGrantedNodes(host: Host, members: readonly Member[], { nodes }: Granted): Member[] {
  const directories = new Set(nodes.flatMap(({ entry }) => above(host.sys.deviceOf(entry) ?? "")));
  return members.filter(({ directory }) => directories.has(directory));
}

/** The values of some of a device's attributes. */
function pick({ attributes }: Evidence, names: readonly string[]): Evidence["attributes"] {
  return Object.fromEntries(names.map((name) => [name, attributes?.[name]]));
}

function mayHaveName(granted: Evidence, member: Member): boolean {
  const bus = isVirtual(member.directory) ? "virtual" : "other";
  return shareName(granted, { ...member, bus, partition: member.partition ?? "" });
}

/**
 * For an ID that the ledger has no record of, as after an upgrade from release 0.1.0. Only the name
 * in the ID is known, so the device that has that name now is taken for it.
 */
function findByName(host: Host, source: SysfsSource, name: string): FoundMember | Missing {
  const members = candidatesOf(host, source);
  const idOf = ({ wwid, serial, partition }: Member) => memberId(wwid ?? serial, partition);
  const shape = withoutRanks(name);
  const mayHaveId = (member: Member): boolean =>
    member.unread !== undefined || idOf(member) === name || shape.endsWith(member.place) ||
    (member.subfunction !== undefined && name.startsWith(member.subfunction));

  const ranks = new Ranks(host.sys);
  const related = members.devices(mayHaveId);
  for (const member of related) {
    if (host.devices.get(member.directory).nodes.length === 0) continue;
    const attributes = attributesMatched(source.selectors, member);
    const evidence = evidenceAt(host, member.directory, { attributes, ranks });
    // Release 0.2.0 named a subfunction by its rank.
    const places = [placeName(evidence), placeName({ ...evidence, subfunction: undefined })];
    if ([idOf(member), ...places].includes(name)) {
      return { member, keys: memberKeys(evidence, member.subsystem) };
    }
  }
  return { problem: GONE, suspects: [], unsure: related.some(({ unread }) => unread) };
}
