// A pod's hardware has been looked for again, as after a replug, and something was found. This file
// says whether another pod, or a resource that is written earlier in the config, keeps the pod from
// that, and which of the paths its containers get. `bind.ts` builds the binding from the answers.

import { type HostNode, nodeNumber } from "../core/host_node.ts";
import { intersects } from "../core/values.ts";
import type { Binding, Located } from "../model/binding.ts";
import { isNamedBy, responsesOf } from "../model/entry.ts";
import type { Found } from "../model/finding.ts";
import type { DevicePath } from "../model/hardware.ts";
import { describeHolder } from "../model/held.ts";
import { directReach, ownNodes, reach, sharedReach } from "../model/reach.ts";
import { firstInTheWay } from "./holding.ts";
import { conflictOf, type Match } from "./overlaps.ts";

/** A grant whose hardware has been found, and who else has a say in it. */
export interface Case {
  readonly located: Located;
  readonly found: Found;
  /** The other grants that have or suspect any device file that this one wants. */
  readonly rivals: readonly Binding[];
  /** What resources that are written earlier in the config have matched of those files. */
  readonly earlier: readonly Match[];
}

/** Why a grant cannot have some paths, if another pod or an earlier resource comes first. */
export function whyBlocked(thisCase: Case, paths: readonly DevicePath[]): string | undefined {
  const { located: { entry, spec }, found, earlier } = thisCase;
  const asked = newlyAsked(thisCase, paths);
  const rival = rivalFor(thisCase, asked) ?? exclusiveHolderOf(thisCase, sharedReach(paths));
  if (rival) return `${describeHolder(rival)}. The container starts once that pod has gone`;

  // What surely is the granted device stays with its pod, wherever the config now puts it.
  if (found.sure || asked.numbers.length === 0) return undefined;
  const hardware = { ...found.hardware, count: entry.count, paths };
  const conflict = conflictOf({ spec, hardware, numbers: reach(hardware) }, earlier);
  return conflict && `what is there may be other hardware, and ${conflict.cause}. Delete the pod`;
}

/**
 * The paths that a container gets. The kubelet replays the Allocate response, so only CDI and
 * `follow` can add to what that named.
 */
export function deliverablePaths(thisCase: Case): readonly DevicePath[] {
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
  return paths.filter((path) =>
    named.includes(path) || (isRenumbered && !path.shared) || (mayGrow && isFree(thisCase, path))
  );
}

/**
 * Whether a resource has `follow`, and its directory has gained a device file that the container
 * lacks.
 */
export function hasGrown({ spec, finding, lasting }: Located): boolean {
  if (!spec.follow) return false;
  const known = new Set(lasting.map(({ path }) => path));
  return (finding.hardware?.paths ?? []).some(({ target, nodes, shared }) =>
    !shared && nodes.some(({ path }) => path !== target && !known.has(path))
  );
}

/**
 * Whether a grant may gain a path that it was never granted. However sure its device is, that path
 * may be someone else's. So it is judged alone, as if it were all of some hardware that is not
 * sure.
 */
function isFree(thisCase: Case, path: DevicePath): boolean {
  const hardware = { ...thisCase.found.hardware, covers: [] };
  const found = { ...thisCase.found, hardware, sure: false };
  return whyBlocked({ ...thisCase, found }, [path]) === undefined;
}

/**
 * The device numbers that a grant asks for: all that it would have access to, and of those the ones
 * that it must have alone.
 */
interface Asked {
  readonly numbers: readonly number[];
  readonly direct: readonly number[];
}

/**
 * Only what is new is asked for. A pod is never kept from a device file that it has had all along.
 */
function newlyAsked({ located: { kept }, found }: Case, paths: readonly DevicePath[]): Asked {
  const owned = paths.filter(({ shared }) => !shared);
  const fresh = owned.filter(({ nodes }) =>
    !nodes.every(({ entry }) => kept.includes(nodeNumber(entry)))
  );
  const covers = fresh.length === owned.length ? found.hardware.covers : [];
  // If /dev/vfio/vfio is all that is new, it is still only a companion of the rest.
  const all = reach({ paths, covers });
  const isOwn = (number: number): boolean => all.includes(number);
  return {
    numbers: reach({ paths: fresh, covers }).filter(isOwn),
    direct: directReach({ paths: fresh, covers }).filter(isOwn),
  };
}

function rivalFor({ located, found, rivals }: Case, asked: Asked): Binding | undefined {
  const { numbers } = asked;
  // A selector takes only what its rule says is the device. A path may lead to anything, and so
  // also yields to a grant whose missing device this may be.
  const isAnyDevice = !found.sure && found.keys.some(({ path }) => path !== undefined);
  const holder = firstInTheWay(rivals, {
    numbers,
    direct: found.sure ? asked.direct : undefined,
    count: located.entry.count,
    heedsSuspects: isAnyDevice || hasGrown(located),
  });
  // Even if both share their devices, another grant's twin must not be presumed to be this one's.
  const suspectsIt = ({ suspects }: Binding): boolean => intersects(suspects, numbers);
  return holder ?? (found.presumed ? rivals.find(suspectsIt) : undefined);
}

/**
 * The paths in `with` are shared with everyone, so only a pod that has one alone is in their way.
 */
function exclusiveHolderOf({ rivals }: Case, numbers: readonly number[]): Binding | undefined {
  return rivals.find(({ entry, holds }) => entry.count === 1 && intersects(holds, numbers));
}
