// Evidence is all that is known of which physical device something is: its name, its model, the
// attributes that it was selected by, and its place. kinds/evidence.ts gathers it from the host,
// and keys.ts stores it. The functions here each answer one question about two sets of it, and
// compare.ts puts those answers together.
//
// Evidence of a granted device may be partial. If the kubelet shows an ID that the ledger lacks,
// all that is known is the port or serial in that ID, and release 0.2.0 stored fewer fields. What
// was not recorded is never held against a device.

/** What is known of one device. */
export interface Evidence {
  readonly serial?: string | undefined;
  /** Its wwid, or a mapped volume's UUID. */
  readonly wwid?: string | undefined;
  /** A SCSI device's own serial, which two drives with one wwid do not share. */
  readonly unitSerial?: string | undefined;
  /** The subfunction that it belongs to, by its parent and `sfnum`. */
  readonly subfunction?: string | undefined;
  /**
   * Which part it is of the device that has those names. A disk's partitions share its serial, as
   * do a drive's namespaces and a USB device's interfaces. For a part of a USB device that has no
   * name of its own, this is its place without ranks.
   */
  readonly part?: string | undefined;
  /** Its number if it is a partition, and "" if it is not. */
  readonly partition?: string | undefined;
  /**
   * The names of all that a partition or a volume is built on, at any depth, spelt as IDs. They do
   * not say which device it is, only what must be kept from other pods while it is missing.
   */
  readonly bases?: readonly string[] | undefined;
  /** Why its name could not be read. It may then have any name. */
  readonly unread?: string | undefined;
  /** Set once a second device has shown its name, which from then on does not say which it is. */
  readonly cloned?: true | undefined;

  /** The model that it reports, as a disk does. */
  readonly model?: string | undefined;
  /** The vendor and device IDs of the PCI function at `address`, or a mediated device's type. */
  readonly card?: string | undefined;
  /** The values that a selector matched on. */
  readonly attributes?: Readonly<Record<string, string | undefined>> | undefined;

  /**
   * "virtual" is for all under /sys/devices/virtual. Undefined if sysfs did not show the device.
   */
  readonly bus?: "usb" | "virtual" | "other" | undefined;
  /** The USB device that it is, or is a part of. */
  readonly usb?: UsbEvidence | undefined;
  /** The PCI function that it is or lies under, or a mediated device's UUID. Not set on USB. */
  readonly address?: string | undefined;
  /**
   * Where it is in sysfs, or below its USB device, without the numbers that the kernel counts up.
   * Siblings that then look alike are told apart by their rank, as in "video" and "video+1".
   */
  readonly place?: string | undefined;
  /** How many siblings there are at each ranked step of its place. */
  readonly siblings?: string | undefined;
}

/** What is known of a USB device. */
export interface UsbEvidence {
  readonly serial?: string | undefined;
  /** Its vendor and product IDs. If they are not known, neither is whether it has a serial. */
  readonly model?: string | undefined;
  readonly port?: string | undefined;
  /**
   * The ports of both halves of its socket, USB 2 and USB 3. Known only for a device that is there.
   */
  readonly sockets?: readonly string[] | undefined;
  /** All else that an ID may have called its port. Known only for a device that is there. */
  readonly aliases?: readonly string[] | undefined;
  /**
   * Whether its port was handed out in order of arrival, as by usbip, and so identifies nothing.
   */
  readonly byArrival?: boolean | undefined;
}

/** One name or model of a device, and the word for it in a message. */
export interface Fact {
  readonly word: string;
  of(evidence: Evidence): string | undefined;
}

/** An ID has "_" for the spaces in a name, and so do some stored keys. */
export function withoutSpaces(name: string | undefined): string | undefined {
  return name?.replace(/\s+/g, "_");
}

export const USB_SERIAL: Fact = { word: "serial", of: ({ usb }) => usb?.serial };
export const SERIAL: Fact = { word: "serial", of: ({ serial }) => withoutSpaces(serial) };
export const WWID: Fact = { word: "wwid", of: ({ wwid }) => withoutSpaces(wwid) };
const UNIT_SERIAL: Fact = { word: "serial", of: ({ unitSerial }) => unitSerial };
const SUBFUNCTION: Fact = { word: "subfunction", of: ({ subfunction }) => subfunction };

/** The names that a device has of its own, and not from the USB device that it is a part of. */
const OWN_NAMES = [SERIAL, WWID, UNIT_SERIAL, SUBFUNCTION];
/** All the names that a device can have. */
export const NAMES = [USB_SERIAL, ...OWN_NAMES];

/** Whether a device has a name, apart from the serial of a USB device that it is a part of. */
export function hasOwnName(evidence: Evidence): boolean {
  return OWN_NAMES.some((name) => name.of(evidence) !== undefined);
}

/** Whether a device has a serial, a wwid or an `sfnum`. */
export function hasName(evidence: Evidence): boolean {
  return hasOwnName(evidence) || evidence.usb?.serial !== undefined;
}

/** Whether a device is known by its attributes. A virtual one has no place that outlasts it. */
export function isNamedByAttributes(evidence: Evidence): boolean {
  const { bus, attributes = {} } = evidence;
  return bus === "virtual" && !hasName(evidence) && Object.keys(attributes).length > 0;
}

/** Whether two values are both known, and are not the same. */
export function conflict(a: string | undefined, b: string | undefined): boolean {
  return a !== undefined && b !== undefined && a !== b;
}

/** Whether two values are both known, and are the same. */
export function agree(a: string | undefined, b: string | undefined): boolean {
  return a !== undefined && a === b;
}

/** Whether two devices are known to be different parts, as a disk and its partition are. */
export function partsDiffer(a: Evidence, b: Evidence): boolean {
  return conflict(a.partition, b.partition) || conflict(a.part, b.part);
}

/** Whether two devices have any name in common, whatever their other names are. */
export function shareName(a: Evidence, b: Evidence): boolean {
  if (partsDiffer(a, b)) return false;
  if (!isNamedByAttributes(a)) return NAMES.some((name) => agree(name.of(a), name.of(b)));
  return isNamedByAttributes(b) &&
    Object.entries(a.attributes ?? {}).every(([name, value]) => value === b.attributes?.[name]);
}

/** Whether `seen` is plugged in where `granted` was. */
export function sharePort(
  granted: UsbEvidence | undefined,
  seen: UsbEvidence | undefined,
): boolean {
  if (granted?.port === undefined || seen === undefined) return false;
  // A port with no model was read out of an ID, which may spell it in any way that a selector can.
  const names = granted.model === undefined ? seen.aliases : seen.sockets;
  return (names ?? [seen.port]).includes(granted.port);
}

/** Whether `seen` is where `granted` was, as far as both are known, and whatever ranks now mean. */
export function sharePlace(granted: Evidence, seen: Evidence): boolean {
  if (conflict(granted.place, seen.place)) return false;
  if (granted.usb ?? seen.usb) return sharePort(granted.usb, seen.usb);
  return agree(granted.place, seen.place) || agree(granted.address, seen.address);
}

/**
 * Whether `seen` may be `granted`, because it has its name or its place. This is much weaker than
 * being the same: a phone that comes back in its port as another model still has to be withheld.
 */
export function mayBe(granted: Evidence, seen: Evidence): boolean {
  // The disks in one enclosure share its USB serial, but their own names tell them apart.
  const named = hasOwnName(granted) && hasOwnName(seen) ? { ...granted, usb: undefined } : granted;
  return shareName(named, seen) || sharePlace(granted, seen);
}

/** The evidence of the whole disk, USB device or PCI function that a device is a part of. */
export function wholeOf(evidence: Evidence): Evidence {
  return {
    ...evidence,
    part: undefined,
    partition: undefined,
    place: undefined,
    siblings: undefined,
  };
}
