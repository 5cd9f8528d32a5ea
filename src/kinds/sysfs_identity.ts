import { quote } from "../core/errors.ts";
import type { Host } from "../host/host.ts";
import { usbDeviceAbove } from "../host/names.ts";
import { isVfio } from "../host/pci.ts";
import { Ranks, withoutRanks } from "../host/place.ts";
import type { Member } from "../host/subsystems.ts";
import type { Granted, Missing } from "../model/finding.ts";
import type { Keys } from "../model/hardware.ts";
import { GONE } from "./kind.ts";
import { hasGrantedNode, numbersOf } from "./node_choice.ts";
import { functionNumber } from "./pci_rules.ts";
import type { Candidates } from "./select.ts";
import { identifyUsb, usbSuspects } from "./usb_identity.ts";

/** A granted device that is there, and whether a second one has ever shown its serial. */
export interface FoundMember {
  readonly member: Member;
  readonly cloned: true | undefined;
}

/** Tells which member of a subsystem a grant stands for, by the rules in docs/identity.md. */
export function identifyMember(
  host: Host,
  granted: Granted,
  candidates: Candidates<Member>,
): FoundMember | Missing {
  const [keys = {}] = granted.keys;
  if (keys.family === undefined) return byName(host, granted.name, candidates);
  return (keys.port === undefined ? byOwnKeys : byUsbDevice)(host, granted, {
    keys,
    members: (test) => candidates.devices((m) => m.subsystem === keys.family && test(m)),
  });
}

interface Search {
  readonly keys: Keys;
  readonly members: (test: (member: Member) => boolean) => Member[];
}

/** An ID from before the ledger tells only a name, so the device that has it now is taken for it. */
function byName(host: Host, name: string, candidates: Candidates<Member>): FoundMember | Missing {
  const related = candidates.devices((m) =>
    m.wwid === name || m.serial === name || mayBeAt(m, name)
  );
  const ranks = new Ranks(host.sys),
    member = related.find((m) =>
      [m.wwid ?? m.serial, locate(host, ranks, m).place].includes(name) &&
      host.devices.get(m.directory).nodes.length > 0
    );
  return member ? { member, cloned: undefined } : { problem: GONE, suspects: [] };
}

function mayBeAt(member: Member, place: string): boolean {
  const shape = withoutRanks(place);
  return member.place === shape || (shape.includes("-usbv") && shape.endsWith(member.place));
}

/** A member's ranked place, after its USB port if it has one. */
function locate(
  host: Host,
  ranks: Ranks,
  { directory }: Member,
): { place: string; siblings: string } {
  const { place, siblings } = ranks.of(directory), usb = usbDeviceAbove(directory);
  const parts = [usb && host.usb.get(usb)?.port, place];
  return { place: parts.filter((part) => part).join("/"), siblings };
}

function byOwnKeys(host: Host, granted: Granted, { keys, members }: Search): FoundMember | Missing {
  const { wwid, serial, model, place = "", address } = keys, ranks = new Ranks(host.sys);
  const shape = withoutRanks(place), isOnUsb = shape.includes("-usbv");
  const hasId = (m: Member): boolean => wwid ? m.wwid === wwid : !!serial && m.serial === serial;
  const nodesOf = ({ directory }: Member) => host.devices.get(directory).nodes;
  const related = members((m) => hasId(m) || m.place === shape || (isOnUsb && mayBeAt(m, shape)));
  const alike = related.filter((m) => hasId(m) && nodesOf(m).length > 0);
  const cloned = keys.cloned ?? (alike.length > 1 || undefined);
  // A node outlives its disk if the drive has a tray, or the LUN is mapped anew.
  const isOther = (m: Member): boolean => !!(wwid ? m.wwid : serial && m.serial) && !hasId(m);
  const isSame = (m: Member): boolean =>
    m.model === model && (wwid ?? serial ? hasId(m) : !(m.wwid ?? m.serial));
  const known = (alike.length > 0 ? alike : related)
    .find((m) => !isOther(m) && hasGrantedNode(nodesOf(m), granted)) ??
    (cloned ? undefined : alike.find(isSame));
  if (known) return { member: known, cloned };

  const inPlace = related.find((m) => locate(host, ranks, m).place === place);
  const hasShifted = inPlace && !wwid && locate(host, ranks, inPlace).siblings !== keys.siblings;
  if (inPlace && isSame(inPlace) && !hasShifted) return { member: inPlace, cloned };

  const holder = address === undefined ? undefined : host.pci.get(address);
  const other = inPlace && [inPlace.model, inPlace.wwid ?? inPlace.serial].filter((key) => key);
  return {
    problem: hasShifted && isSame(inPlace)
      ? "it is known only by its rank among like devices, and their number has changed. Put them " +
        "back as they were, or delete the pod"
      : other
      ? `another device (${
        quote(other.join(" "))
      }) is in its place. Put the granted one back, or ` +
        "delete the pod"
      : GONE,
    keys: [{ ...keys, cloned }],
    suspects: [
      ...[...alike, ...inPlace ? [inPlace] : []].flatMap((m) => numbersOf(nodesOf(m))),
      // Its function may have gone to VFIO, and taken the device along.
      ...holder && isVfio(holder) ? [functionNumber(holder.name)] : [],
    ],
  };
}

/** A device that says nothing of itself is known by the USB device that it is a part of. */
function byUsbDevice(
  host: Host,
  granted: Granted,
  { keys, members }: Search,
): FoundMember | Missing {
  const { place = "", family } = keys, own = { ...keys, family: undefined };
  const rule = { matches: () => false, byPort: () => false };
  const verdict = identifyUsb(host, { ...granted, keys: [own] }, rule), { device } = verdict;
  const member = device &&
    members((m) => m.place === withoutRanks(place) && usbDeviceAbove(m.directory) === device.name)
      .find(({ directory }) => new Ranks(host.sys).of(directory).place === place);
  if (member) return { member, cloned: verdict.keys.cloned };
  return {
    problem: verdict.device
      ? "its USB device is there, but no driver has made it"
      : verdict.problem,
    unsure: !verdict.device && verdict.unsure,
    keys: [{ ...verdict.keys, place, family }],
    suspects: usbSuspects(host, { ...verdict.keys, family: undefined }),
  };
}
