// The `sysfs` kind: any device that the kernel lists under /sys/bus or /sys/class, with the device
// files at and below it. It is for hardware that is not a whole USB device or PCI function, such as
// a disk, a UART or a GPIO chip.

import { memo } from "../core/memo.ts";
import type { KernelDevice } from "../host/devices.ts";
import type { Host } from "../host/host.ts";
import { usbDeviceAbove } from "../host/names.ts";
import { Ranks } from "../host/place.ts";
import type { Member } from "../host/subsystems.ts";
import type { UsbDevice } from "../host/usb.ts";
import type { Hardware } from "../model/hardware.ts";
import { memberId, memberKeys } from "../model/keys.ts";
import type { SysfsSource } from "../model/spec.ts";
import { evidenceAt } from "./evidence.ts";
import type { Kind } from "./kind.ts";
import { type Choice, ChoiceScan, chooseBelow, forHolder } from "./node_choice.ts";
import { overlapsExcluded } from "./reach.ts";
import { type Candidates, isSelected, meets, OVERLAPS_EXCLUDED, select } from "./select.ts";
import { findMember } from "./sysfs_candidates.ts";
import { namer, placeName } from "./sysfs_names.ts";
import { attributesMatched, candidatesOf, subsystemsOf, SYSFS_RULES } from "./sysfs_rules.ts";

/** Each device of a bus or a class is one device, named by its wwid, its serial or its place. */
export const sysfs: Kind<SysfsSource> = {
  scan(host, source) {
    const candidates = candidatesOf(host, source);
    const { devices, misses } = select(candidates, SYSFS_RULES, source);
    const isExcluded = exclusionTest(host, source);
    const describe = describer(host, source, devices);
    const namingOf = namer(host, devices);
    const offered = new Map<string, Member>();
    const scan = new ChoiceScan();
    for (const member of devices) {
      const naming = namingOf(member);
      const choice = naming && describe(member, naming.byPlace);
      if (!naming || !choice) continue;
      const subject = (): string => SYSFS_RULES.subject(member);
      const miss = (reason: string): void => scan.miss({ subject: subject(), reason });
      const { name } = choice.hardware;
      const namesake = offered.get(name);
      const unread = whyUnread(member, choice);
      if (unread) scan.add({ ...choice, problem: unread }, subject);
      else if (isExcluded(choice.hardware)) miss(OVERLAPS_EXCLUDED);
      else if (naming.refusal) miss(naming.refusal);
      else if (namesake) miss(`it is offered as ${SYSFS_RULES.subject(namesake)} already`);
      else {
        offered.set(name, member);
        scan.add(choice, subject);
      }
    }
    if (devices.length > 0 || hasMembers(candidates)) return scan.finish(misses);
    const reason = "no bus or class of that name has a device; is its driver loaded?";
    scan.miss({ subject: `subsystem ${subsystemsOf(source.selectors).join(" or ")}`, reason });
    return scan.finish(misses.filter(({ reason }) => reason !== SYSFS_RULES.none));
  },

  find(host, source, granted) {
    const found = findMember(host, source, granted);
    if ("problem" in found) return found;
    const { member, keys } = found;
    const choice = describer(host, source, [member])(member, keys.cloned === true);
    if (!choice) {
      return { problem: "its USB device has not answered yet", suspects: [], unsure: true };
    }
    return {
      ...forHolder(choice, granted),
      keys: [keys],
      sure: true,
      selected: isSelected(SYSFS_RULES, source, member) && !choice.unfit &&
        !exclusionTest(host, source)(choice.hardware),
    };
  },
};

function hasMembers(candidates: Candidates<Member>): boolean {
  return candidates.devices(() => true).length > 0;
}

/**
 * Why a free device is not offered, if a serial or an attribute that tells it from others cannot be
 * read.
 */
function whyUnread({ unread, slow }: Member, { hardware: { keys } }: Choice): string | undefined {
  if (unread) {
    const names = new Set(slow.map(({ name }) => name));
    return `its ${[...names].join(" or ")} cannot be read: ${unread}`;
  }
  const goesByUsbDevice = keys?.port !== undefined;
  return goesByUsbDevice && keys.unread
    ? `the serial of its USB device cannot be read: ${keys.unread}`
    : undefined;
}

/**
 * A test for hardware that overlaps a device which `exclude` matches, or may match once it answers.
 */
function exclusionTest(host: Host, source: SysfsSource): (hardware: Hardware) => boolean {
  const { exclude = [], selectors } = source;
  if (exclude.length === 0) return () => false;
  // An entry of `exclude` that names no subsystem is about those of the selectors.
  const searched = [...selectors, ...exclude.filter(({ subsystem }) => subsystem)];
  const members = candidatesOf(host, { ...source, selectors: searched })
    .devices((member) => meets(SYSFS_RULES, exclude, member) !== false);
  return overlapsExcluded(host, { directories: members.map(({ directory }) => directory) });
}

/**
 * Describes one of `members`. The result is undefined while its USB device is being asked its
 * strings.
 */
function describer(
  host: Host,
  source: SysfsSource,
  members: readonly Member[],
): (member: Member, byPlace: boolean) => Choice | undefined {
  const ranks = new Ranks(host.sys);
  const neighbours = neighboursOf(candidatesOf(host, source), members);
  // The memo goes by all the arguments, so a description is made anew when the neighbours change.
  const build = memo(source, (
    member: Member,
    device: KernelDevice,
    usb: UsbDevice | undefined,
    byPlace: boolean,
    _neighbours: string | undefined,
  ): Choice => {
    const { name, directory, subsystem, driver, model, partition } = member;
    const wwid = memberId(member.wwid, partition);
    const serial = memberId(member.serial, partition);
    const attributes = attributesMatched(source.selectors, member);
    const evidence = evidenceAt(host, directory, { attributes, ranks });
    const problem = device.problem ??
      (device.nodes.length > 0 ? undefined : "it has no device file");
    // A USB device or interface waits for its drivers, as it does under `usb`.
    const settled = device.settled && (subsystem !== "usb" || usb?.settled !== false);
    return chooseBelow({ ...device, problem, settled }, source, {
      name: (byPlace ? undefined : wwid ?? serial) ?? placeName(evidence),
      numa: host.sys.numa(directory),
      label: [SYSFS_RULES.subject(member), model].filter((part) => part).join(", "),
      keys: memberKeys(evidence, subsystem),
      attributes: { name, wwid, serial },
      traits: { subsystem, name, driver, wwid, serial, sysfs: directory },
    });
  });
  return (member, byPlace) => {
    const usbName = usbDeviceAbove(member.directory);
    const usb = usbName === undefined ? undefined : host.usb.answered(usbName);
    if (usbName !== undefined && !usb && host.usb.get(usbName)) return undefined;
    const device = host.devices.get(member.directory);
    return build(member, device, usb, byPlace, neighbours.get(groupOf(member)));
  };
}

/**
 * The names of all that share the place of each of `members`, by {@linkcode groupOf}. Such siblings
 * are told apart by their rank, which changes only when these names do. A member with a wwid or an
 * `sfnum` does not go by its rank.
 */
function neighboursOf(
  candidates: Candidates<Member>,
  members: readonly Member[],
): Map<string, string> {
  const ranked = members.filter(({ wwid, subfunction }) => !wwid && !subfunction);
  const names = new Map(ranked.map((member) => [groupOf(member), ""]));
  if (ranked.length === 0) return names;
  for (const other of candidates.devices((member) => names.has(groupOf(member)))) {
    names.set(groupOf(other), `${names.get(groupOf(other))}/${other.name}`);
  }
  return names;
}

/** A place on USB starts below the USB device, so it takes that device's name to be one place. */
function groupOf({ directory, place }: Member): string {
  return directory.includes("/usb") ? `${usbDeviceAbove(directory)}/${place}` : place;
}
