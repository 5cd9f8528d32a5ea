// The one rule for which device is a pod's. Every kind of resource, through the device plugin or
// DRA, decides here whether a device that is there now is the one that the pod was granted. It goes
// by four sorts of evidence:
//
// - The name is a serial, a wwid or a subfunction's `sfnum`. A partition, an NVMe namespace or a
//   USB interface shows its parent's name, so which part it is must agree too.
// - The model is the vendor and product. For `usb` and `hub` it may change to another that the
//   resource selects, as a Coral's does when its firmware loads.
// - The attributes are the values in sysfs that the selector matched on. Under /sys/devices/virtual
//   they serve as the name of a device that has none.
// - The place is a USB port, a PCI address or a position in sysfs. The USB 2 and USB 3 halves of
//   one socket are one port. usbip numbers its ports in order of arrival, so those never count.
//   Like siblings are told apart by their rank, which counts only while there are as many as
//   before.
//
// The first row that fits applies:
//
// 1. The granted device file has not been made anew, and shows no other name: the same.
// 2. Its name cannot be read: unread, and so waited for.
// 3. The names differ, only one has a serial, or the model differs; or there is no name and an
//    attribute differs: other hardware.
// 4. The name agrees, and no second device has shown it: the same, wherever it is.
// 5. The place agrees: the same.
// 6. Otherwise: unknown.
//
// A resource takes whatever matches in a port if it has `identity: port`, or has no `identity` and
// a selector with `port`. A device in that port that is not the same is then "in its port",
// whichever row it fitted.
//
// A selector never takes an unknown device. A resource that goes by paths may, within limits.

import {
  agree,
  conflict,
  type Evidence,
  type Fact,
  hasName,
  hasOwnName,
  isNamedByAttributes,
  NAMES,
  partsDiffer,
  SERIAL,
  shareName,
  sharePlace,
  sharePort,
  USB_SERIAL,
  WWID,
} from "./evidence.ts";

const MODEL: Fact = { word: "model", of: ({ model }) => model };
const USB_MODEL: Fact = { word: "model", of: ({ usb }) => usb?.model };
const CARD: Fact = { word: "model", of: ({ card }) => card };
const PART: Fact = { word: "part", of: ({ place }) => place };
const BUS: Fact = { word: "bus", of: ({ bus }) => bus };

/** A device that is there now, and what the resource's config makes of it. */
export interface Sighting {
  readonly evidence: Evidence;
  /** Whether it has a device file that the pod was granted, which has not been made anew since. */
  readonly lasted: boolean;
  /**
   * Whether the resource's selectors match it. Only `usb` and `hub` say, since only there may the
   * model change to another that is selected, as a Coral's does when its firmware loads.
   */
  readonly selected?: boolean;
  /** Whether the resource takes it for being in its port, whichever physical device it is. */
  readonly byPort?: boolean;
}

/** One thing in which a device differs from the granted one. */
export interface Difference {
  readonly word: string;
  readonly granted: string | undefined;
  readonly seen: string | undefined;
}

/** What a device is to a grant. Each is one of the outcomes at the top of this file. */
export type Comparison =
  | { readonly is: "same" | "in its port" | "unread" | "unknown" }
  | { readonly is: "other"; readonly difference: Difference };

/** Compares a device that is there with the one that was granted. */
export function compare(granted: Evidence, sighting: Sighting): Comparison {
  const { evidence: seen, lasted, byPort } = sighting;
  if (lasted && !otherName(granted, seen)) return { is: "same" };
  const verdict = compareAnew(granted, sighting);
  // The same device in its own port is "same", which is the stronger claim.
  const isTaken = byPort && verdict.is !== "same" && sharePort(granted.usb, seen.usb);
  return isTaken ? { is: "in its port" } : verdict;
}

/** Whether a device has the granted one's name, and nothing else rules it out. */
export function isNamesake(granted: Evidence, sighting: Sighting): boolean {
  const { evidence: seen } = sighting;
  return !seen.unread && shareName(granted, seen) && !differenceOf(granted, sighting);
}

/**
 * Whether a device has more or fewer like siblings than the granted one had. "The second video
 * device" may then be another one, so its rank says nothing.
 */
export function hasShifted(granted: Evidence, seen: Evidence): boolean {
  return conflict(granted.siblings, seen.siblings);
}

/** Whether a device no longer shows a name, a model or an attribute that it did. */
export function showsLess(granted: Evidence, seen: Evidence): boolean {
  const facts = [...NAMES, MODEL, USB_MODEL, CARD];
  return facts.some((fact) => fact.of(granted) && !fact.of(seen)) ||
    Object.entries(granted.attributes ?? {})
      .some(([name, value]) => value && seen.attributes?.[name] === "");
}

/** Rows 2 to 6, for a device whose files are new. */
function compareAnew(granted: Evidence, sighting: Sighting): Comparison {
  const { evidence: seen } = sighting;
  if (granted.bus === undefined || seen.bus === undefined) return { is: "unknown" };
  if (seen.unread && !granted.unread) return { is: "unread" };
  const difference = differenceOf(granted, sighting);
  if (difference) return { is: "other", difference };
  if (showsOtherFacts(granted, seen)) return { is: "unknown" };

  const isRankSound = !hasShifted(granted, seen);
  // A USB device's serial names all its parts, so a camera's two video files still go by their
  // ranks.
  const isNamed = shareName(granted, seen) && (isRankSound || !isUsbPart(granted));
  if (isNamed && !granted.cloned) return { is: "same" };
  const isInPlace = sharePlace(granted, seen) && isRankSound && !seen.usb?.byArrival;
  return { is: isInPlace ? "same" : "unknown" };
}

/** Row 3: what shows a device to be other hardware, if anything does. */
function differenceOf(granted: Evidence, sighting: Sighting): Difference | undefined {
  const { evidence: seen, selected } = sighting;
  const of = (fact: Fact): Difference => differenceIn(fact, granted, seen);
  const differs = (fact: Fact): boolean => conflict(fact.of(granted), fact.of(seen));

  if (differs(BUS) && (granted.usb ?? seen.usb)) return of(BUS);
  const name = otherName(granted, seen) ?? loneSerial(granted, seen);
  if (name) return name;
  if (isUsbPart(granted) && conflict(granted.place, seen.place) && !hasShifted(granted, seen)) {
    return of(PART);
  }
  // Factory serials such as "0001" are shared by makers that have nothing to do with each other.
  const isOtherUsbModel = selected === undefined
    ? differs(USB_MODEL)
    : !selected && USB_MODEL.of(granted) !== USB_MODEL.of(seen);
  if (isOtherUsbModel) return of(USB_MODEL);
  if (differs(MODEL)) return of(MODEL);
  // A disk with a name is the same disk on another controller, and whatever its attributes now
  // read.
  if (hasName(granted)) return undefined;
  return differs(CARD) ? of(CARD) : otherAttribute(granted, seen);
}

/** A name, or a part, that both devices show and that differs. */
function otherName(granted: Evidence, seen: Evidence): Difference | undefined {
  const name = NAMES.find((fact) =>
    conflict(fact.of(granted), fact.of(seen)) && !(fact === WWID && hasWwidMoved(granted, seen))
  );
  if (name) return differenceIn(name, granted, seen);
  if (partsDiffer(granted, seen)) return differenceIn(PART, granted, seen);
  return isNamedByAttributes(granted) ? otherAttribute(granted, seen) : undefined;
}

/**
 * When two NVMe drives report one EUI, the kernel leaves it on the first that it probes, and makes
 * up a wwid for the other. So after a reboot one namespace of one drive can have either.
 */
function hasWwidMoved(granted: Evidence, seen: Evidence): boolean {
  const isMadeUp = ({ wwid }: Evidence): boolean => wwid?.startsWith("nvme.") === true;
  const isSamePart = agree(granted.part, seen.part) || agree(granted.place, seen.place);
  return isSamePart && agree(SERIAL.of(granted), SERIAL.of(seen)) &&
    isMadeUp(granted) !== isMadeUp(seen);
}

/** A serial that one device has, and that the other is known to lack. */
function loneSerial(granted: Evidence, seen: Evidence): Difference | undefined {
  if (granted.unread ?? seen.unread) return undefined;
  const serial = granted.usb ? USB_SERIAL : SERIAL;
  const isRecorded = !granted.usb || (granted.usb.model ?? granted.usb.serial) !== undefined;
  const differs = isRecorded && serial.of(granted) !== serial.of(seen);
  return differs ? differenceIn(serial, granted, seen) : undefined;
}

/**
 * Whether only one of the devices shows a wwid, or the granted one showed more than this one does.
 */
function showsOtherFacts(granted: Evidence, seen: Evidence): boolean {
  const isLost = (fact: Fact): boolean => !!fact.of(granted) && !fact.of(seen);
  const isGained = (fact: Fact): boolean => !fact.of(granted) && !!fact.of(seen);
  // For a part of a USB device, release 0.2.0 did not record a model of its own.
  return [SERIAL, WWID, MODEL].some(isLost) || isGained(WWID) || (!granted.usb && isGained(MODEL));
}

/** Whether a device is known only as a part of a USB device. */
function isUsbPart(evidence: Evidence): boolean {
  return evidence.usb !== undefined && !hasOwnName(evidence);
}

function otherAttribute(granted: Evidence, seen: Evidence): Difference | undefined {
  for (const [word, value] of Object.entries(granted.attributes ?? {})) {
    const now = seen.attributes?.[word];
    if (conflict(value, now)) return { word, granted: value, seen: now };
  }
  return undefined;
}

function differenceIn(fact: Fact, granted: Evidence, seen: Evidence): Difference {
  return { word: fact.word, granted: fact.of(granted), seen: fact.of(seen) };
}
