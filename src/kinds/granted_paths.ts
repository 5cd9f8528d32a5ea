// What has become of hardware that was granted by its paths. The kubelet replays those paths, so
// the question is not where the device is now, but whether a container may have what each path
// leads to.
//
// - A path that the kernel named, such as /dev/ttyUSB0, must lead to the granted device. If the
//   evidence cannot tell, what is there will do if its bus and PCI address are unchanged and the
//   granted device is seen nowhere else. So a lone stick with no serial can move to another port,
//   but two such sticks that swap numbers do not swap pods. Once a twin has been seen, which is a
//   second device that looks the same, the path goes by the port.
// - A link stands for whatever it leads to, except a twin of the granted device while that one is
//   still plugged in: udev gives a by-id link to whichever twin came last.
// - A directory stands for whatever is in it.
//
// An optional path that other hardware has taken is left out. A link may also go while its device
// stays, as when a pod formats its disk, and the pod has not lost its device for that.

import { quote } from "../core/errors.ts";
import { type HostNode, nodeNumber } from "../core/host_node.ts";
import { nodesAt } from "../host/glob.ts";
import type { Host } from "../host/host.ts";
import { groupAt } from "../host/iommu.ts";
import { compare, type Comparison, type Difference } from "../model/compare.ts";
import {
  agree,
  conflict,
  type Evidence,
  hasName,
  shareName,
  sharePort,
  wholeOf,
} from "../model/evidence.ts";
import type { Finding, Granted } from "../model/finding.ts";
import type { DevicePath, Hardware } from "../model/hardware.ts";
import { evidenceIn, type Keys, pathKeys } from "../model/keys.ts";
import { atPath } from "./device_path.ts";
import { usbEvidence } from "./evidence.ts";
import { type Candidate, hasLasted, identify } from "./identify.ts";
import { GONE } from "./kind.ts";
import {
  candidateAt,
  candidatesLike,
  familyOf,
  otherCandidates,
  unreached,
} from "./path_candidates.ts";
import { suspectsOf } from "./suspects.ts";
import { usbOwners } from "./usb_candidates.ts";

const ADVICE =
  "Delete the pod, and select the device by a link or a selector that outlives its number";

/** What a kind that goes by paths has at the granted paths now. */
interface AtPaths {
  /** Undefined if it is absent or incomplete. */
  readonly hardware: Hardware | undefined;
  /** The granted paths. */
  readonly wanted: readonly string[];
  readonly selected: boolean;
}

/** What has become of one granted path. */
interface Outcome {
  readonly keys: Keys;
  /** Whether it surely leads to the granted device. */
  readonly sure: boolean;
  /** Whether it is taken only because the granted device is nowhere to be seen. */
  readonly presumed?: boolean;
  /** Why no container may have what it leads to. */
  readonly problem?: string;
  /** Whether the granted device may be there in spite of the problem. */
  readonly unsure?: boolean;
}

/** Judges hardware that is known by its paths. */
export function findByPaths(host: Host, granted: Granted, now: AtPaths): Finding {
  const { hardware, wanted, selected } = now;
  const nowAt = (path: string): DevicePath | undefined =>
    hardware?.paths.find((one) => (one.standsFor ?? one.path) === path);
  const outcomes = wanted.map((path): Outcome => {
    const keys = keysOf(granted, path);
    const at = nowAt(path);
    return at ? judge(host, at, { granted, keys }) : { keys, sure: true };
  });

  // A pod does without an optional path that other hardware has taken, as it does if nothing is
  // there. That works only if the kubelet was given a link to it, which nodeplug can remove. So
  // every Allocate response must have had the path as optional.
  const mayGo = (path: string): boolean =>
    nowAt(path)?.optional === true &&
    granted.paths.every((one) => one.path !== path || one.optional);
  const taken = wanted.filter((path, i) => outcomes[i]?.problem && mayGo(path));
  if (hardware && taken.length > 0 && taken.length < hardware.paths.length) {
    const paths = hardware.paths.filter(({ path }) => !taken.includes(path));
    return findByPaths(host, granted, { ...now, hardware: { ...hardware, paths } });
  }

  const refused = outcomes.filter(({ problem }) => problem);
  if (hardware && refused.length === 0) {
    const keys = outcomes.map(({ keys }) => keys);
    const sure = outcomes.every(({ sure }) => sure);
    return { hardware, keys, sure, presumed: outcomes.some(({ presumed }) => presumed), selected };
  }

  // Nothing is delivered, so each path is still known by the device that it was granted for.
  const keys = outcomes.map((outcome, i) =>
    outcome.problem ? outcome.keys : keysOf(granted, wanted[i] as string)
  );
  // A pod that still has its device files has not lost its device, whatever became of the paths.
  const absent = wanted.filter((path) => host.tree.resolve(path) === undefined);
  const hasFiles = absent.length > 0 && unreached(host, granted).length >= absent.length;
  return {
    problem: refused[0]?.problem ?? GONE,
    unsure: refused.length > 0 ? refused.some(({ unsure }) => unsure) : hasFiles,
    keys,
    suspects: keys.flatMap((one) => suspectsAt(host, one, granted)),
  };
}

/**
 * The device file behind a granted link that has gone, if that file has lasted. A pod that formats
 * its disk takes away the link in /dev/disk/by-label, and still has the disk.
 */
export function behindLostLink(host: Host, granted: Granted, path: string): DevicePath | undefined {
  const given = granted.paths.find((one) => one.path === path);
  if (given === undefined || host.tree.resolve(path) !== undefined) return undefined;
  const before = evidenceIn(keysOf(granted, path));
  const orphans = unreached(host, granted);
  // It may have other links that have gone, or the file that this link led to before it was
  // repointed.
  const [node, second] = orphans.filter((orphan) => {
    const { is } = compare(before, { ...candidateAt(host, orphan, granted), lasted: false });
    return is === "same" || (is !== "other" && orphans.length === 1);
  });
  if (node === undefined || second !== undefined) return undefined;
  const { containerPath, indexed = false, permissions } = given;
  return { ...atPath(host, node.path, permissions), containerPath, indexed, standsFor: path };
}

function keysOf(granted: Granted, path: string): Keys {
  return granted.keys.find((keys) => keys.path === path) ?? { path };
}

function judge(
  host: Host,
  at: DevicePath,
  { granted, keys }: { granted: Granted; keys: Keys },
): Outcome {
  const path = at.standsFor ?? at.path;
  const [node] = at.nodes;
  if (node === undefined) return { keys, sure: true };
  if (at.target !== node.path) return { keys: { path }, sure: hasLasted([node], granted) };

  const here = candidateAt(host, node, granted);
  const seen = here.evidence;
  const { owners, evidence: before } = usbOwners(host, evidenceIn(keys));
  // A VFIO group is looked for at its PCI address, and not among device files.
  const family = seen.bus && groupAt(node.path) === undefined ? familyOf(node) : undefined;

  // A device that is where it was needs no search, even if it has a twin.
  const isUnmoved = compare({ ...before, cloned: true }, here).is === "same" &&
    (here.lasted || granted.nodes.length === 0);
  const others = isUnmoved ? [] : otherCandidates(host, here, { granted, keys, owners });
  const found = identify(before, [here, ...others]);
  if (found.device === node) {
    // The kernel numbers virtual devices in order of arrival, so one in the same place proves
    // little.
    const sure = here.lasted || seen.bus !== "virtual" || hasName(seen);
    return { keys: seen.bus ? pathKeys(found.evidence, path, family) : keys, sure };
  }

  // A stick whose driver is detached has no device file of this sort, but its port still shows it.
  const isAtHome = owners.some((owner) => isGrantedStick(before, usbEvidence(owner)));
  const hasTwin = isAtHome && isInOtherPort(before, seen) && compare(before, here).is === "unknown";
  const cloned = found.evidence.cloned ?? (hasTwin || undefined);
  const known = { ...before, cloned };
  const refusal = whyRefused(known, here, { path, isElsewhere: found.device !== undefined });
  if (refusal) return { ...refusal, keys: { ...keys, cloned }, sure: false };
  const presumed = before.bus !== undefined && compare(known, here).is === "unknown";
  return { keys: pathKeys(seen, path, family), sure: false, presumed };
}

/**
 * Why a path will not do, given that it leads to `here`, which is not surely the granted device.
 */
function whyRefused(
  granted: Evidence,
  here: Candidate<HostNode>,
  { path, isElsewhere }: { path: string; isElsewhere: boolean },
): Pick<Outcome, "problem" | "unsure"> | undefined {
  const verdict = compare(granted, here);
  const seen = here.evidence;
  if (verdict.is === "unread") {
    return {
      problem: `the serial of what is at ${path} cannot be read: ${seen.unread}`,
      unsure: true,
    };
  }
  if (path !== here.device.path) {
    if (!isElsewhere || !isTwin(granted, seen, verdict)) return undefined;
    const problem =
      `${path} now leads to a twin of the granted device, which is still plugged in. ` +
      "Unplug the twin and replug the granted one, or delete the pod";
    return { problem, unsure: true };
  }
  const other = (how: string) => ({ problem: `${path} is other hardware now: ${how}. ${ADVICE}` });
  if (verdict.is === "other") return other(worded(verdict.difference));
  // Release 0.2.0 recorded no place, and did not say whether a device was virtual.
  if (granted.place !== undefined && conflict(granted.bus, seen.bus)) {
    return other(`it is ${seen.bus === "virtual" ? "a" : "not a"} virtual device`);
  }
  if (granted.bus && seen.bus && granted.address !== seen.address) {
    return other(worded({ word: "address", granted: granted.address, seen: seen.address }));
  }
  if (isElsewhere) return other("the granted device has another number");
  if (!granted.cloned || !isInOtherPort(granted, seen)) return undefined;
  const problem = `${path} may be a twin of the granted device, which is known by its port since ` +
    "two like it have been seen. Plug it in there again, or delete the pod";
  return { problem };
}

/** Whether a whole USB device is in the granted one's port, and nothing shows it to be another. */
function isGrantedStick(granted: Evidence, evidence: Evidence): boolean {
  const whole = { bus: granted.bus, usb: granted.usb, cloned: true } as const;
  return compare(whole, { evidence, lasted: false }).is === "same";
}

function isInOtherPort(granted: Evidence, seen: Evidence): boolean {
  return granted.usb?.port !== undefined && !sharePort(granted.usb, seen.usb);
}

/** Whether udev could have taken one device for the other. */
function isTwin(granted: Evidence, seen: Evidence, verdict: Comparison): boolean {
  if (verdict.is === "other") return shareName(granted, seen);
  // These are two paths to one drive.
  if (agree(granted.wwid, seen.wwid) && agree(granted.unitSerial, seen.unitSerial)) return false;
  return hasName(granted) || (granted.usb?.model ?? granted.model) !== undefined;
}

function worded({ word, granted, seen }: Difference): string {
  if (word === "bus") return `it is ${seen === "usb" ? "on" : "not on"} USB`;
  const shown = (value: string | undefined): string => value === undefined ? "none" : quote(value);
  return `its ${word} is ${shown(seen)}, not ${shown(granted)}`;
}

/** The numbers of the device files that are at a missing device's path, or may be that device. */
function suspectsAt(host: Host, keys: Keys, granted: Granted): number[] {
  const found = host.tree.resolve(keys.path ?? "");
  const there = found ? nodesAt(host.tree, found) : [];
  const missing = evidenceIn(keys);
  // A path does not say which part of a device the pod needs, so the whole device is suspect. A
  // named device is sought by its name, since the other disks on its controller are surely not it.
  const whole = { ...wholeOf(missing), address: hasName(missing) ? undefined : missing.address };
  const like = candidatesLike(host, keys, { granted, present: there[0] });
  return [
    ...there.map(({ entry }) => nodeNumber(entry)),
    ...suspectsOf(host, whole, like),
    ...missing.place === undefined ? [] : suspectsOf(host, missing, like),
  ];
}
