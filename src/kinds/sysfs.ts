import { quote } from "../core/errors.ts";
import { memo } from "../core/memo.ts";
import { MultiMap } from "../core/values.ts";
import type { KernelDevice } from "../host/devices.ts";
import type { Host } from "../host/host.ts";
import { pciFunctionAbove, usbDeviceAbove } from "../host/names.ts";
import { Ranks } from "../host/place.ts";
import type { Member } from "../host/subsystems.ts";
import type { UsbDevice } from "../host/usb.ts";
import type { SysfsKey, SysfsSource } from "../model/spec.ts";
import type { Kind } from "./kind.ts";
import {
  type Choice,
  ChoiceScan,
  chooseBelow,
  forHolder,
  givesAny,
  numbersOf,
} from "./node_choice.ts";
import {
  type Candidates,
  isSelected,
  meets,
  OVERLAPS_EXCLUDED,
  type Rules,
  select,
} from "./select.ts";
import { identifyMember } from "./sysfs_identity.ts";
import { usbKeys } from "./usb_identity.ts";

const ATTRIBUTE = "attributes/";

const RULES: Rules<Member, SysfsKey> = {
  bus: "sysfs",
  none: "no device in sysfs matches",
  naming: ["name", "attributes/wwid", "attributes/serial"],
  valuesOf(member, key) {
    if (key === "subsystem" || key === "name" || key === "driver") return member[key] ?? [];
    // An ID has "_" for the spaces in a wwid, and people copy it from there.
    const text = member.attributes[key.slice(ATTRIBUTE.length)];
    return text?.includes(" ") ? [text, text.replace(/\s+/g, "_")] : text ?? [];
  },
  isNear: (_, passed) => passed.length > 0,
  subject: ({ subsystem, name }) => `${subsystem} ${name}`,
};

/** Each device of a bus or a class is one device, named by its wwid, its serial or its place. */
export const sysfs: Kind<SysfsSource> = {
  scan(host, source) {
    const candidates = candidatesOf(host, source), excluded = excludedNodes(host, source);
    const { devices, misses } = select(candidates, RULES, source);
    const scan = new ChoiceScan(), names = new Map<string, Member>();
    const describe = describer(host, source, devices), alike = new MultiMap<string, Member>();
    const idOf = ({ subsystem, wwid, serial }: Member): string =>
      wwid ?? serial ? `${subsystem} ${wwid ?? serial}` : "";
    // Under multipath, each hidden path to an NVMe disk has the disk's wwid and no node.
    const hasNodes = ({ directory }: Member): boolean =>
      host.devices.get(directory).nodes.length > 0;
    for (const member of devices) {
      if (idOf(member) && hasNodes(member)) alike.add(idOf(member), member);
    }
    for (const member of devices) {
      const twin = alike.get(idOf(member)).find((other) => other !== member);
      const choice = twin && !hasNodes(member) ? undefined : describe(member, twin !== undefined);
      if (choice === undefined) continue;
      const { name } = choice.hardware, subject = (): string => RULES.subject(member);
      const miss = (reason: string): void => scan.miss({ subject: subject(), reason });
      const namesake = names.get(name);
      if (givesAny(choice, excluded)) miss(OVERLAPS_EXCLUDED);
      else if (twin && member.wwid) {
        miss(`${twin.name} has the same wwid, ${quote(member.wwid)}; select one of them`);
      } else if (namesake) miss(`it is offered as ${RULES.subject(namesake)} already`);
      else {
        names.set(name, member);
        scan.add(choice, subject);
      }
    }
    if (devices.length === 0 && candidates.devices(() => true).length === 0) {
      const reason = "no bus or class of that name has a device; is its driver loaded?";
      scan.miss({ subject: `subsystem ${subsystemsOf(source.selectors).join(" or ")}`, reason });
      return scan.finish(misses.filter(({ reason }) => reason !== RULES.none));
    }
    return scan.finish(misses);
  },

  find(host, source, granted) {
    const verdict = identifyMember(host, granted, candidatesOf(host, source));
    if ("problem" in verdict) return verdict;
    const { member, cloned } = verdict,
      byPlace = cloned === true && !member.wwid && !!member.serial;
    const choice = describer(host, source, [member])(member, byPlace);
    if (!choice) {
      return { problem: "its USB device has not answered yet", suspects: [], unsure: true };
    }
    return {
      ...forHolder(choice, granted),
      keys: [{ ...choice.hardware.keys, cloned }],
      sure: true,
      selected: isSelected(RULES, source, member) && !choice.unfit &&
        !givesAny(choice, excludedNodes(host, source)),
    };
  },
};

/** The numbers of the nodes at or below all that is excluded, such as a disk's partitions. */
function excludedNodes(host: Host, source: SysfsSource): Set<number> {
  const { exclude = [], selectors } = source;
  if (exclude.length === 0) return new Set();
  const searched = [...selectors, ...exclude.filter(({ subsystem }) => subsystem)];
  const members = candidatesOf(host, { ...source, selectors: searched })
    .devices((member) => meets(RULES, exclude, member) === true);
  return new Set(members.flatMap(({ directory }) => {
    // A SCSI disk can be reached through its sg node too, which lies beside it.
    const { nodes, namespaces } = host.devices.get(
      directory.replace(/(?<=:\d+)\/block\/[^/]+$/, ""),
    );
    return numbersOf([...nodes, ...namespaces]);
  }));
}

function subsystemsOf(selectors: SysfsSource["selectors"]): string[] {
  return [...new Set(selectors.flatMap(({ subsystem = ["*"] }) => subsystem))];
}

function candidatesOf({ subsystems }: Host, source: SysfsSource): Candidates<Member> {
  const { selectors, exclude = [] } = source;
  const attributes = [...selectors, ...exclude].flatMap(Object.keys)
    .filter((key) => key.startsWith(ATTRIBUTE)).map((key) => key.slice(ATTRIBUTE.length));
  const all = subsystems.named(subsystemsOf(selectors), [...new Set(attributes)].sort());
  return {
    devices: (test) => all.flatMap((subsystem) => subsystem.devices(test)),
    unreadable: () => new Map(all.flatMap((subsystem) => [...subsystem.unreadable()])),
  };
}

/** Describes one of `members`. The result is undefined while its USB device is being asked its strings. */
function describer(
  host: Host,
  source: SysfsSource,
  members: readonly Member[],
): (member: Member, byPlace: boolean) => Choice | undefined {
  const ranks = new Ranks(host.sys), neighbours = neighboursOf(candidatesOf(host, source), members);
  const build = memo(
    source,
    (
      member: Member,
      device: KernelDevice,
      usb: UsbDevice | undefined,
      byPlace: boolean,
      _: string,
    ) => {
      const { directory, subsystem: family, wwid, serial, model } = member, id = wwid ?? serial;
      const { place, siblings } = ranks.of(directory), unknown = !id && usb?.strings?.unknown;
      const problem = device.problem ??
        (unknown ? `the serial of its USB device cannot be read: ${unknown}` : undefined) ??
        (device.nodes.length > 0 ? undefined : "it has no node");
      const where = [usb?.port, place].filter((part) => part).join("/");
      const address = usb ? undefined : pciFunctionAbove(directory);
      return chooseBelow({ ...device, problem }, source, {
        name: id && !byPlace ? id : where,
        numa: host.sys.numa(directory),
        label: [RULES.subject(member), model].filter((part) => part).join(", "),
        keys: usb && !id
          ? { ...usbKeys(usb), place, family }
          : { wwid, serial, model, place: where, siblings, address, family },
        attributes: { name: member.name, wwid, serial },
        traits: {
          subsystem: family,
          name: member.name,
          driver: member.driver,
          wwid,
          serial,
          sysfs: directory,
        },
      });
    },
  );
  return (member, byPlace) => {
    const name = usbDeviceAbove(member.directory), usb = name ? host.usb.answered(name) : undefined;
    if (name && !usb && host.usb.get(name)) return undefined;
    const device = host.devices.get(member.directory);
    return build(member, device, usb, byPlace, neighbours.get(groupOf(member)) ?? "");
  };
}

/** The names of all that share each place of a member with no wwid. Its rank changes only with these. */
function neighboursOf(
  candidates: Candidates<Member>,
  members: readonly Member[],
): Map<string, string> {
  const ranked = members.filter(({ wwid }) => !wwid), places = new Set(ranked.map((m) => m.place));
  const names = new Map(ranked.map((member) => [groupOf(member), ""]));
  for (const other of places.size > 0 ? candidates.devices(({ place }) => places.has(place)) : []) {
    const before = names.get(groupOf(other));
    if (before !== undefined) names.set(groupOf(other), `${before}/${other.name}`);
  }
  return names;
}

function groupOf({ directory, place }: Member): string {
  return directory.includes("/usb") ? `${usbDeviceAbove(directory)}/${place}` : place;
}
