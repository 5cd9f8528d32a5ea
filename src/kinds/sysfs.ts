import { quote } from "../core/errors.ts";
import { MultiMap } from "../core/values.ts";
import type { KernelDevice } from "../host/devices.ts";
import type { Host } from "../host/host.ts";
import { pciFunctionAbove, usbDeviceAbove } from "../host/names.ts";
import { placeOf } from "../host/place.ts";
import type { Member } from "../host/subsystems.ts";
import type { UsbDevice } from "../host/usb.ts";
import type { SysfsKey, SysfsSource } from "../model/spec.ts";
import { type Kind, memo } from "./kind.ts";
import { type Choice, ChoiceScan, choose, forHolder, whenComplete } from "./node_choice.ts";
import { type Candidates, isSelected, type Rules, select } from "./select.ts";
import { identifyMember } from "./sysfs_identity.ts";
import { usbKeys } from "./usb_identity.ts";

const ATTRIBUTE = "attributes/";

const RULES: Rules<Member, SysfsKey> = {
  bus: "sysfs",
  none: "no device in sysfs matches",
  naming: ["name", "attributes/wwid", "attributes/serial"],
  valuesOf: (member, key) =>
    (key === "subsystem" || key === "name" || key === "driver"
      ? member[key]
      : member.attributes[key.slice(ATTRIBUTE.length)]) ?? [],
  isNear: (_, passed) => passed.some((key) => key !== "subsystem"),
  subject: ({ subsystem, name }) => `${subsystem} ${name}`,
};

/** Each device of a bus or a class is one device, named by its wwid, its serial or its place. */
export const sysfs: Kind<SysfsSource> = {
  scan(host, source) {
    const { devices, misses } = select(candidatesOf(host, source), RULES, source);
    const scan = new ChoiceScan(), names = new Map<string, Member>();
    const alike = new MultiMap<string, Member>(), describe = describer(host, source);
    const idOf = ({ subsystem, wwid, serial }: Member): string | undefined =>
      (wwid ?? serial) && `${subsystem} ${wwid ?? serial}`;
    for (const member of devices) if (idOf(member)) alike.add(idOf(member) ?? "", member);
    for (const member of devices) {
      const twin = alike.get(idOf(member) ?? "").find((other) => other !== member);
      const choice = describe(member, twin !== undefined);
      if (choice === undefined) continue;
      const { name } = choice.hardware, subject = (): string => RULES.subject(member);
      const miss = (reason: string): void => scan.miss({ subject: subject(), reason });
      const namesake = names.get(name);
      if (twin && member.wwid) {
        miss(`${twin.name} has the same wwid, ${quote(member.wwid)}; select one of them`);
      } else if (namesake) miss(`it is offered as ${RULES.subject(namesake)} already`);
      else {
        names.set(name, member);
        scan.add(choice, subject);
      }
    }
    return scan.finish(misses);
  },

  find(host, source, granted) {
    const verdict = identifyMember(host, granted, candidatesOf(host, source));
    if ("problem" in verdict) return verdict;
    const { member, cloned } = verdict;
    const choice = describer(host, source)(
      member,
      cloned === true && !member.wwid && !!member.serial,
    );
    if (!choice) return { problem: "its USB device has not answered yet", suspects: [] };
    return {
      ...forHolder(choice, granted),
      keys: [{ ...choice.hardware.keys, cloned }],
      sure: true,
      selected: isSelected(RULES, source, member) && !choice.unfit,
    };
  },
};

function candidatesOf({ subsystems }: Host, source: SysfsSource): Candidates<Member> {
  const { selectors, exclude = [] } = source;
  const attributes = [...selectors, ...exclude].flatMap(Object.keys)
    .filter((key) => key.startsWith(ATTRIBUTE)).map((key) => key.slice(ATTRIBUTE.length));
  const all = subsystems.named(
    selectors.flatMap(({ subsystem = ["*"] }) => subsystem),
    [...new Set(attributes)].sort(),
  );
  return {
    devices: (test) => all.flatMap((subsystem) => subsystem.devices(test)),
    unreadable: () => new Map(all.flatMap((subsystem) => [...subsystem.unreadable()])),
  };
}

/** The result is undefined while the USB device above the member is being asked its strings. */
function describer(
  host: Host,
  source: SysfsSource,
): (member: Member, byPlace: boolean) => Choice | undefined {
  const build = memo(
    source,
    (
      member: Member,
      device: KernelDevice,
      usb: UsbDevice | undefined,
      byPlace: boolean,
    ): Choice => {
      const { directory, subsystem, wwid, serial, model } = member, id = wwid ?? serial;
      const place = placeOf(directory, host.sys), unknown = !id && usb?.strings?.unknown;
      const problem = device.problem ??
        (unknown ? `the serial of its USB device cannot be read: ${unknown}` : undefined) ??
        (device.nodes.length > 0 ? undefined : "it has no node");
      const where = [usb?.port, place].filter((part) => part).join("/");
      const keys = usb && !id ? { ...usbKeys(usb), place } : {
        wwid,
        serial,
        model,
        place: where,
        address: usb ? undefined : pciFunctionAbove(directory),
      };
      return whenComplete(choose({ ...device, problem }, source, {
        name: id && !byPlace ? id : where,
        numa: host.sys.numa(directory),
        label: [RULES.subject(member), model].filter((part) => part).join(", "),
        keys: { ...keys, family: subsystem },
        attributes: { name: member.name, wwid, serial },
      }));
    },
  );
  return (member, byPlace) => {
    const name = usbDeviceAbove(member.directory), usb = name ? host.usb.answered(name) : undefined;
    if (name && !usb && host.usb.get(name)) return undefined;
    return build(member, host.devices.get(member.directory), usb, byPlace);
  };
}
