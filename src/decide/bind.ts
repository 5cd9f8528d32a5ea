// Decides what the pods of one grant may have of the hardware that a search of the host found for
// it. A grant is the ledger's record that pods were given some hardware, and the result is its
// binding. The rule is to deliver only what surely is the granted device or is wanted by nobody
// else, and to hold back whatever may be the granted device.

import { nodeNumber } from "../core/host_node.ts";
import { memoize } from "../core/memo.ts";
import { equal } from "../core/values.ts";
import { type Binding, getsItAtOnce, type Located } from "../model/binding.ts";
import type { Edit } from "../model/edit.ts";
import type { LedgerEntry } from "../model/entry.ts";
import type { DevicePath } from "../model/hardware.ts";
import { directReach, isBusNode, reach, sharedReach } from "../model/reach.ts";
import { type Case, deliverablePaths, whyBlocked } from "./blocking.ts";
import { exposureOf } from "./exposure.ts";
import { firstInTheWay } from "./holding.ts";
import type { Match } from "./overlaps.ts";
import { updatedEntry } from "./updated_entry.ts";

/** A binding, and the edit that its entry needs, if it needs one. */
interface Outcome {
  readonly binding: Binding;
  readonly edit: Edit | undefined;
}

/** A grant that has been given nothing. It still holds the device files that it has never lost. */
export const unbound: (located: Located) => Binding = memoize((located) => {
  const { finding, lasting, kept } = located;
  const isMissing = finding.hardware === undefined;
  return {
    ...located,
    ...exposureOf(located),
    hardware: undefined,
    present: undefined,
    offered: undefined,
    problem: isMissing ? finding.problem : undefined,
    away: isMissing && !finding.unsure && !hasAllItsFiles(located),
    direct: lasting.some(isBusNode) ? kept : lasting.map(({ entry }) => nodeNumber(entry)),
    holds: kept,
    suspects: isMissing ? finding.suspects : [],
    companions: [],
  };
});

/**
 * Binds one grant.
 *
 * @param rivals The other grants that have or suspect any device file that this one wants.
 * @param earlier What resources that are written earlier in the config have matched of those files.
 * @param takenNames Its device files at whose new names its container may have other hardware.
 * @param boot The kernel's boot ID.
 */
export const bind: (
  located: Located,
  rivals: readonly Binding[],
  earlier: readonly Match[],
  takenNames: readonly string[],
  boot: string,
) => Outcome = memoize((located, rivals, earlier, takenNames, boot) => {
  const { finding: found, entry, spec, kept } = located;
  const outcome = (binding: Binding, next: LedgerEntry): Outcome => (
    { binding, edit: equal(entry, next) ? undefined : { type: "update", entry: next } }
  );
  // An edit of `follow` is for the running containers, even while their hardware is away.
  const withFollow = { ...entry, spec: { ...entry.spec, follow: spec.follow } };
  if (found.hardware === undefined) {
    return outcome(unbound(located), { ...withFollow, keys: found.keys ?? entry.keys });
  }

  const thisCase = { located, found, rivals, earlier };
  const paths = deliverablePaths(thisCase);
  // A pod of another plugin's format has no start check, so it gets whatever is there.
  const problem = entry.spec.policy.guarded ? whyBlocked(thisCase, paths) : undefined;
  if (problem) return outcome(blocked(thisCase, paths, problem), withFollow);

  const named = { ...found.hardware, name: entry.name };
  const marked = (one: DevicePath): DevicePath =>
    takenNames.includes(one.path) ? { ...one, isNameTaken: true } : one;
  const given = { ...named, paths: takenNames.length > 0 ? paths.map(marked) : paths };
  const holds = [...new Set([...kept, ...reach(given)])];
  const binding: Binding = {
    ...unbound(located),
    hardware: given.problem ? undefined : given,
    problem: given.problem,
    present: given,
    offered: { ...named, paths: named.paths.filter(({ retained }) => !retained).map(asScanned) },
    direct: [...unbound(located).direct, ...directReach(given)],
    holds,
    suspects: found.suspects ?? [],
    companions: sharedReach(paths),
  };
  const wish = { numbers: holds, count: given.count, heedsSuspects: false };
  const mayResize = firstInTheWay(rivals, wish) === undefined;
  const updated = updatedEntry(located, found, { paths, boot, mayResize });
  // If two like sticks come back one after the other, the first may be wrongly presumed to be the
  // other one. So a presumed device is not recorded before a container has started on it. A claim,
  // or a resource with `follow`, has no such start to wait for, so there the search has already
  // held the device back for a moment.
  const mayWait = found.presumed && spec.policy.startCheck && !getsItAtOnce(entry, located);
  return mayWait
    ? outcome({ ...binding, onceStarted: updated }, withFollow)
    : outcome(binding, updated);
});

/**
 * A path without udev's records. The offers can then tell that a scan has the very same hardware.
 */
function asScanned(path: DevicePath): DevicePath {
  const { udev, ...rest } = path;
  return udev ? rest : path;
}

/**
 * Whether none of the granted device files has gone. The device is then not away, even if its path
 * is: a pod that formats its disk takes away the link that it was granted by, but not the disk.
 */
function hasAllItsFiles({ entry, lasting }: Located): boolean {
  return lasting.length > 0 && lasting.length === entry.nodes.length;
}

/** A grant that must wait. Its running containers keep the device files that never went away. */
function blocked(
  { located, found }: Case,
  paths: readonly DevicePath[],
  problem: string,
): Binding {
  const lasting = new Set(located.lasting.map(({ path }) => path));
  const remaining = paths
    .map((one) => ({ ...one, nodes: one.nodes.filter(({ path }) => lasting.has(path)) }))
    .filter(({ nodes }) => nodes.length > 0);
  return {
    ...unbound(located),
    problem,
    present: { ...found.hardware, name: located.entry.name, paths: remaining },
    // If it surely is the granted device, evicting the pod would punish it for another pod's hold.
    away: !found.sure && !hasAllItsFiles(located),
    suspects: reach({ ...found.hardware, paths }),
  };
}
