// Picks the device that a pod was granted out of the candidates that a search has found. `compare`
// judges each one by its name, model and place. This file chooses among them, says what to know the
// device by from now on, and words the reason if none will do.

import { quote } from "../core/errors.ts";
import type { HostNode } from "../core/host_node.ts";
import { compare, hasShifted, isNamesake, showsLess, type Sighting } from "../model/compare.ts";
import {
  type Evidence,
  hasName,
  isNamedByAttributes,
  NAMES,
  sharePlace,
  withoutSpaces,
} from "../model/evidence.ts";
import type { Granted } from "../model/finding.ts";
import { GONE } from "./kind.ts";

/** A device that may be the granted one. */
export interface Candidate<D = unknown> extends Sighting {
  readonly device: D;
  /** Its device files. They are withheld from other pods if it may be a device that is missing. */
  readonly nodes: readonly HostNode[];
}

/**
 * The granted device, or why it is not there. Either way, `evidence` is what to know it by from now
 * on.
 */
export type Identified<D> =
  & { readonly evidence: Evidence }
  & (
    | { readonly device: D; readonly sure: boolean }
    | { readonly device?: undefined; readonly problem: string; readonly unsure: boolean }
  );

/** Whether one of some device files is the very one that a pod was granted. */
export function hasLasted(nodes: readonly HostNode[], granted: Pick<Granted, "nodes">): boolean {
  return nodes.some((node) =>
    granted.nodes.some(({ path, entry }) => path === node.path && entry.stamp === node.entry.stamp)
  );
}

/**
 * Tells which candidate is the granted device. They must include all that have its name or place.
 */
export function identify<D>(before: Evidence, candidates: readonly Candidate<D>[]): Identified<D> {
  const granted = withClones(before, candidates);
  const judged = candidates.map((candidate) => ({ ...candidate, ...compare(granted, candidate) }));
  const isInPlace = ({ evidence }: Sighting): boolean => sharePlace(granted, evidence);
  const same = judged.filter(({ is }) => is === "same");
  const unread = judged.filter(({ is }) => is === "unread");

  // A hub's pod also has the device files of the hubs behind it, so several may have lasted.
  const lasted = same.filter(({ lasted }) => lasted);
  const chosen = lasted.find(isInPlace) ?? lasted[0] ??
    same.find(isInPlace) ??
    judged.find(({ is }) => is === "in its port") ??
    // A device in the granted place whose serial cannot be read may be the granted one. A device
    // elsewhere that shows the serial would then be a clone, so it is not taken.
    (unread.some(isInPlace) ? undefined : same[0]);
  if (chosen === undefined) {
    // A pod can change the attributes of its own virtual device, and has not lost it for that.
    const hasChanged = isNamedByAttributes(granted) && candidates.some(({ lasted }) => lasted);
    const unsure = unread.length > 0 || hasChanged;
    return { evidence: granted, problem: absence(granted, candidates), unsure };
  }
  const sure = chosen.is === "same";
  const seen = chosen.evidence;
  if (!sure) return { device: chosen.device, sure, evidence: seen };
  // A device that has stopped answering is still known by the name that it gave.
  if (seen.unread && hasName(granted)) return { device: chosen.device, sure, evidence: granted };
  // The kernel removes a SCSI unit's wwid and model before its disk's device file. If that were
  // recorded, the disk would be a stranger when it came back, and a disk with no name could be
  // taken for it.
  if (chosen.lasted && showsLess(granted, seen)) {
    return { device: chosen.device, sure, evidence: granted };
  }
  // The kernel unlinks a volume from its disks just before it takes the volume away.
  const evidence = { ...seen, cloned: granted.cloned, bases: seen.bases ?? granted.bases };
  return { device: chosen.device, sure, evidence };
}

/** The evidence, marked as cloned if two of the sightings show its name. */
export function withClones(granted: Evidence, sightings: readonly Sighting[]): Evidence {
  const namesakes = sightings.filter((sighting) => isNamesake(granted, sighting));
  // All the parts of one USB device show its serial, and are not clones for that.
  const devices = new Set(namesakes.map(({ evidence }) => evidence.usb?.port ?? evidence));
  return devices.size > 1 ? { ...granted, cloned: true } : granted;
}

/** Why none of the sightings is the granted device, and what to do about it. */
function absence(granted: Evidence, sightings: readonly Sighting[]): string {
  const inPlace = sightings.find(({ evidence }) => sharePlace(granted, evidence));
  const reason = inPlace && whyNotInPlace(granted, inPlace);
  if (reason) return reason;
  if (!granted.cloned || !sightings.some((sighting) => isNamesake(granted, sighting))) return GONE;
  const name = NAMES.find((fact) => fact.of(granted));
  const shown = name ? `the ${name.word} ${quote(name.of(granted) ?? "")}` : "its attributes";
  return `two devices have shown ${shown}, so it is known by its ${
    granted.usb ? "port" : "place"
  }, ` +
    "which is empty. Plug it in there, or delete the pod";
}

/** Why the device in the granted one's place is not taken for it, if that is worth saying. */
function whyNotInPlace(granted: Evidence, sighting: Sighting): string | undefined {
  const { evidence: seen, selected } = sighting;
  const place = seen.usb ? "port" : "place";
  if (seen.unread) return `the serial of the device in its ${place} cannot be read: ${seen.unread}`;
  // Any sort of device may be plugged into a port that has become free.
  if (selected === false) return undefined;
  const advice = selected
    ? "Plug the granted one in, delete the pod, or set identity: port to take whatever is in that port"
    : "Put the granted one back, or delete the pod";

  const verdict = compare(granted, sighting);
  if (verdict.is === "unknown" && seen.usb?.byArrival) {
    return `its port is numbered in order of arrival, and it has no serial of its own. ${advice}`;
  }
  if (verdict.is === "unknown" && hasShifted(granted, seen)) {
    return "it is known only by its rank among like devices, and their number has changed. Put them " +
      "back as they were, or delete the pod";
  }
  if (seen.place === undefined && !seen.usb) {
    return `another device (${seen.card}) is at its address. Delete the pod`;
  }
  return `another device (${description(seen)}) is in its ${place}. ${advice}`;
}

/** What tells a person which device this is. */
function description(
  { usb, model, wwid, serial, subfunction, attributes, card }: Evidence,
): string {
  const name = withoutSpaces(wwid ?? serial) ?? subfunction;
  if (usb && !name) {
    return `${usb.model}, ${usb.serial ? `serial ${quote(usb.serial)}` : "no serial"}`;
  }
  const facts = [model, ...name ? [name] : [card, ...Object.values(attributes ?? {})]];
  return quote(facts.filter((fact) => fact).join(" "));
}
