// Decides what one grant's pods may have of the hardware that was found for it. The rule is to
// deliver only what surely is the granted device or is wanted by nobody else, and to hold back
// whatever may be the granted device.

import { type HostNode, nodeNumber } from "../core/host_node.ts";
import { memoize } from "../core/memo.ts";
import { equal } from "../core/values.ts";
import type { Binding, Located } from "../model/binding.ts";
import type { Edit } from "../model/edit.ts";
import { isNamedBy, type LedgerEntry, responsesOf } from "../model/entry.ts";
import type { Found } from "../model/finding.ts";
import type { DevicePath } from "../model/hardware.ts";
import { describeHolder } from "../model/held.ts";
import { filesOf, ownNodes, reach, sharedReach } from "../model/reach.ts";
import { exposureOf } from "./exposure.ts";
import { holderAmong } from "./holding.ts";
import { type Match, whyTaken } from "./overlaps.ts";
import { updatedEntry } from "./updated_entry.ts";

/** A binding, and the edit that its entry needs, if it needs one. */
export interface Outcome {
  readonly binding: Binding;
  readonly edit: Edit | undefined;
}

/** A grant whose hardware has been found, and who else has a say in it. */
interface Case {
  readonly located: Located;
  readonly found: Found;
  readonly rivals: readonly Binding[];
  readonly earlier: readonly Match[];
}

/** A grant that has been given nothing. It still holds the device files that it has never lost. */
export const unbound: (located: Located) => Binding = memoize((located) => {
  const { finding, kept } = located;
  const isMissing = finding.hardware === undefined;
  return {
    ...located,
    ...exposureOf(located),
    hardware: undefined,
    present: undefined,
    offered: undefined,
    problem: isMissing ? finding.problem : undefined,
    away: isMissing && !finding.unsure && !hasAllItsFiles(located),
    files: located.lasting.map(({ entry }) => nodeNumber(entry)),
    holds: kept,
    suspects: isMissing ? finding.suspects : [],
    shares: [],
  };
});

/**
 * Binds one grant.
 *
 * @param rivals The other grants that have or suspect any device file that this one wants.
 * @param earlier The matches of earlier resources that have any.
 * @param boot The kernel's boot ID.
 */
export const bind: (
  located: Located,
  rivals: readonly Binding[],
  earlier: readonly Match[],
  boot: string,
) => Outcome = memoize((located, rivals, earlier, boot) => {
  const { finding: found, entry, spec, kept } = located;
  const outcome = (binding: Binding, next: LedgerEntry): Outcome => (
    { binding, edit: equal(entry, next) ? undefined : { type: "update", entry: next } }
  );
  // An edit of `follow` is for the running containers, even while their hardware is away.
  const unchanged = { ...entry, spec: { ...entry.spec, follow: spec.follow } };
  if (found.hardware === undefined) {
    return outcome(unbound(located), { ...unchanged, keys: found.keys ?? entry.keys });
  }

  const thisCase = { located, found, rivals, earlier };
  const paths = deliverablePaths(thisCase);
  // A pod of another plugin's format has no start check, so it gets whatever is there.
  const problem = entry.spec.policy.guarded ? whyBlocked(thisCase, paths) : undefined;
  if (problem) return outcome(blocked(thisCase, paths, problem), unchanged);

  const named = { ...found.hardware, name: entry.name };
  const given = { ...named, paths };
  const holds = [...new Set([...kept, ...reach(given)])];
  const binding: Binding = {
    ...unbound(located),
    hardware: given.problem ? undefined : given,
    problem: given.problem,
    present: given,
    offered: { ...named, paths: named.paths.filter(({ retained }) => !retained) },
    files: [...unbound(located).files, ...filesOf(given)],
    holds,
    suspects: found.suspects ?? [],
    shares: sharedReach(paths),
  };
  const wish = { numbers: holds, count: given.count, heedsSuspects: false };
  const mayResize = holderAmong(rivals, wish) === undefined;
  const updated = updatedEntry(located, found, { paths, boot, mayResize });
  // If two sticks come back one after the other, the first may be presumed to be the other one. So
  // that is not recorded before a container has it. A claim's or a followed one may have it at once.
  const mayWait = found.presumed && spec.policy.startCheck && !spec.follow && !entry.claims;
  return mayWait
    ? outcome({ ...binding, onceStarted: updated }, unchanged)
    : outcome(binding, updated);
});

/** Whether a directory that is followed has a device file which its container has not been given. */
export function hasGrown({ spec, finding, lasting }: Located): boolean {
  if (!spec.follow) return false;
  const known = new Set(lasting.map(({ path }) => path));
  return (finding.hardware?.paths ?? []).some(({ target, nodes, shared }) =>
    !shared && nodes.some(({ path }) => path !== target && !known.has(path))
  );
}

/** A pod that formats its disk takes away the link that it was granted by, but not the disk. */
function hasAllItsFiles({ entry, lasting }: Located): boolean {
  return lasting.length > 0 && lasting.length === entry.nodes.length;
}

/** The paths that a container gets. Only CDI and following can add to what its response named. */
function deliverablePaths(thisCase: Case): readonly DevicePath[] {
  const { located, found } = thisCase;
  const { paths } = found.hardware;
  const responses = responsesOf(located.entry);
  const granted = responses.flatMap(({ paths }) => paths);
  const named = paths.filter((path) => granted.some((other) => isNamedBy(other, path)));
  if (named.length === paths.length) return paths;

  // A renumbered VFIO group has none of its granted paths, and is still the pod's.
  const own = ownNodes(paths);
  const isRenumbered = !granted.some(({ role }) => role) &&
    !named.some(({ nodes }) => own.includes(nodes[0] as HostNode));
  const mayGrow = located.spec.follow ||
    responses.some(({ cdi, paths }) => cdi === "only" || paths.length === 0);
  // However sure the device is, a path that the pod was never granted may be someone else's.
  const hardware = { ...found.hardware, covers: [] };
  const unsure = { ...thisCase, found: { ...found, hardware, sure: false } };
  return paths.filter((path) =>
    named.includes(path) || (isRenumbered && !path.shared) ||
    (mayGrow && !whyBlocked(unsure, [path]))
  );
}

/** Why a grant cannot have some paths, if another pod or an earlier resource comes first. */
function whyBlocked(
  { located, found, rivals, earlier }: Case,
  paths: readonly DevicePath[],
): string | undefined {
  const { entry: { count }, spec, kept } = located;
  // Only what is new is asked about. A pod is never kept from a device file that it has had all along.
  const owned = paths.filter(({ shared }) => !shared);
  const fresh = owned.filter(({ nodes }) =>
    !nodes.every(({ entry }) => kept.includes(nodeNumber(entry)))
  );
  const covers = fresh.length === owned.length ? found.hardware.covers : [];
  const all = reach({ paths, covers });
  const numbers = reach({ paths: fresh, covers }).filter((number) => all.includes(number));
  const files = filesOf({ paths: fresh, covers }).filter((number) => all.includes(number));

  // A selector takes only what its rule says is the device. A path may lead to anything, and so
  // also yields to a grant whose missing device this may be.
  const isAnyDevice = !found.sure && found.keys.some(({ path }) => path !== undefined);
  const heedsSuspects = isAnyDevice || hasGrown(located);
  const rival = holderAmong(rivals, { numbers, files, count, heedsSuspects }) ??
    holderAmong(rivals, { numbers: sharedReach(paths), count: Infinity, heedsSuspects: false });
  if (rival) return `${describeHolder(rival)}. The container starts once that pod has gone`;
  if (found.sure || numbers.length === 0) return undefined;

  const hardware = { ...found.hardware, count, paths };
  const taken = whyTaken({ spec, hardware, numbers: reach(hardware) }, earlier);
  // The advice after the semicolon is about sharing, which is no help here.
  return taken && `what is there may be other hardware, and ${taken.split(";")[0]}. Delete the pod`;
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
