// How the ledger spells the evidence of which device a pod was granted: its serial, model, port and
// so on. The stored form is called its keys. Release 0.2.0 stored some of it, in a different way
// for each kind of resource. Its files must be understood after an upgrade, and it must understand
// ours after a rollback, so every field that it wrote keeps its meaning and all newer evidence has
// a field of its own.
//
// | Keys of                           | Told by                    | `serial` and `model` are |
// |-----------------------------------|----------------------------|--------------------------|
// | a USB device, a hub, or a part    | `port`                     | the USB device's         |
// | a PCI function or mediated device | `address`, and no `family` | none, and the card's IDs |
// | what is at a path, if not on USB  | `path` and `family`        | its own                  |
// | a member of a subsystem           | `family`, and no `path`    | its own, spelt as in IDs |

import {
  agree,
  type Evidence,
  hasOwnName,
  mayBe,
  type UsbEvidence,
  wholeOf,
  withoutSpaces,
} from "./evidence.ts";

/** The family of a hub's keys. */
export const HUB = "hub";

/** The evidence that 0.2.0 did not store, which is stored as it is. */
type Added = Pick<
  Evidence,
  "unitSerial" | "subfunction" | "part" | "partition" | "unread" | "card" | "attributes" | "bases"
>;

/** The stored ways to know one physical device again after a replug or a reboot. */
export interface Keys extends Added {
  /** The host path that it was granted by. */
  readonly path?: string | undefined;
  /** If `port` is set, this and `model` are its USB device's. Otherwise they are its own. */
  readonly serial?: string | undefined;
  readonly wwid?: string | undefined;
  /** Its vendor and product IDs, or a disk's model. */
  readonly model?: string | undefined;
  /** Its USB port. */
  readonly port?: string | undefined;
  /** Its PCI address, or a mediated device's UUID. */
  readonly address?: string | undefined;
  /**
   * Where it is in sysfs, or below its USB device. For a device behind a hub, how its roles begin.
   */
  readonly place?: string | undefined;
  /** How many siblings there are at each numbered step of its place. */
  readonly siblings?: string | undefined;
  /**
   * Where to look for it: "hub", a subsystem, or its device file's type and major number, as
   * "char/226".
   */
  readonly family?: string | undefined;
  /** Whether the config takes whatever matches in the port for this device. */
  readonly byPort?: true | undefined;
  /** Whether a second device has shown the same name. */
  readonly cloned?: true | undefined;

  // Release 0.2.0 neither writes nor reads the rest.

  /** Its USB device, where `serial` and `model` are its own. */
  readonly usb?: Pick<UsbEvidence, "serial" | "model" | "port"> | undefined;
  /** Its own serial and model, where `serial` and `model` are its USB device's. */
  readonly own?: Pick<Evidence, "serial" | "model"> | undefined;
  readonly virtual?: true | undefined;
  /** Set for a PCI function that has a network interface in place of a device file. */
  readonly nodeless?: true | undefined;
}

/** Whether two records share a name, a place or a path, and so may be of one physical device. */
export function mayBeSame(a: Keys, b: Keys): boolean {
  const first = evidenceIn(a);
  const second = evidenceIn(b);
  // Two resources can know one device by different parts of it, such as a stick and its tty.
  return agree(a.path, b.path) || mayBe(first, second) || mayBe(wholeOf(first), wholeOf(second));
}

/** The keys of a USB device, a hub, or a part of either. */
export function usbKeys(evidence: Evidence): Keys {
  const { usb, serial, model, wwid, place, siblings, cloned } = evidence;
  const own = serial ?? model ? { serial, model } : undefined;
  return { ...added(evidence), ...storedUsb(usb), own, wwid, place, siblings, cloned };
}

/** The keys of a PCI function or a mediated device. */
export function cardKeys({ address, card }: Evidence): Keys {
  return { address, model: card };
}

/** The keys of what is at a path. Only a device that is not on USB has a `family`. */
export function pathKeys(evidence: Evidence, path: string, family: string | undefined): Keys {
  return evidence.usb ? { path, ...usbKeys(evidence) } : { path, ...ownKeys(evidence), family };
}

/** The keys of a member of the subsystem `family`. */
export function memberKeys(evidence: Evidence, family: string): Keys {
  const { usb, wwid, serial, partition } = evidence;
  if (usb && !(wwid ?? serial)) return { ...usbKeys(evidence), family };
  return {
    ...ownKeys(evidence),
    wwid: memberId(wwid, partition),
    serial: memberId(serial, partition),
    place: memberPlace(evidence),
    usb: storedUsb(usb),
    family,
  };
}

/**
 * A place as a `sysfs` resource spells it, in its IDs and its keys: after its USB port, if it has
 * one.
 */
export function memberPlace({ usb, place }: Evidence): string {
  // The first alias is the port as IDs spell it, which differs on some numbered controllers.
  return [usb?.aliases?.[0] ?? usb?.port, place].filter((step) => step).join("/");
}

/** A wwid or a serial as a `sysfs` resource spells it, in its IDs and its keys. */
export function memberId(
  name: string | undefined,
  partition: string | undefined,
): string | undefined {
  return name && withoutSpaces(name) + (partition ? `-part${partition}` : "");
}

/**
 * The evidence in some keys, whichever release or kind stored them, or if they were read out of an
 * ID.
 */
export function evidenceIn(keys: Keys): Evidence {
  const { path, family, port, serial, model, address } = keys;
  const isMember = path === undefined && family !== undefined && family !== HUB;
  const isAdoptedSerial = serial !== undefined && path === undefined && family === undefined;
  const evidence = ownKeys(keys);

  if (port !== undefined || isAdoptedSerial) {
    const place = path !== undefined || isMember ? keys.place : undefined;
    const usb = { serial, model, port };
    return {
      ...evidence,
      serial: keys.own?.serial,
      model: keys.own?.model,
      bus: "usb",
      usb,
      place,
    };
  }
  if ((family ?? address) === undefined) return {};
  const bus = keys.virtual ? "virtual" : "other";
  if (isMember) return memberEvidence(keys, { ...evidence, bus });
  const isCard = path === undefined && family === undefined;
  return isCard ? { bus, address, card: model } : { ...evidence, bus };
}

/** Undoes the spelling of {@linkcode memberKeys}. */
function memberEvidence(keys: Keys, stored: Evidence): Evidence {
  const suffix = /-part(\d+)$/;
  // A volume's own UUID may end like a partition's ID, but then its place is not below a disk's.
  const partition = keys.partition ??
    (/block\/.+\/|nvme.*p\d+$/.test(keys.place ?? "")
      ? suffix.exec(keys.wwid ?? keys.serial ?? "")?.[1]
      : undefined) ??
    (hasOwnName(stored) ? "" : undefined);
  const bare = (id: string | undefined) => partition ? id?.replace(suffix, "") : id;
  const evidence = { ...stored, partition, wwid: bare(keys.wwid), serial: bare(keys.serial) };

  const [, port, place = ""] = /^([^/]*-usbv[23]-[\d.]+)(?:\/(.*))?$/.exec(keys.place ?? "") ?? [];
  return port ? { ...evidence, bus: "usb", usb: keys.usb ?? { port }, place } : evidence;
}

/** The fields that evidence and keys have in common. */
function ownKeys(from: Evidence & Keys): Omit<Evidence & Keys, "usb" | "bus"> {
  const { serial, wwid, model, address, place, siblings, cloned, bus } = from;
  const virtual = bus === "virtual" || undefined;
  return { ...added(from), serial, wwid, model, address, place, siblings, cloned, virtual };
}

function added(from: Added): Added {
  const { unitSerial, subfunction, part, partition, unread, card, attributes, bases } = from;
  return { unitSerial, subfunction, part, partition, unread, card, attributes, bases };
}

function storedUsb(usb: UsbEvidence | undefined): Keys["usb"] {
  return usb && { port: usb.port, serial: usb.serial, model: usb.model };
}
