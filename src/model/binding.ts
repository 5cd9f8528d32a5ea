// Where the hardware of each grant is now. A grant is the giving of hardware to a pod, and the
// ledger has an entry for it. A `HeldEntry` is that entry with the pods that hold it. `Located`
// adds what a search of the host found for the entry on its own, and a `Binding` adds what its pods
// may have of that, given all the other grants.
//
// Device files are compared by device number and not by path. A "number" here is that of
// `nodeNumber`, which is made from a file's type, major and minor.

import type { HostNode } from "../core/host_node.ts";
import { memoize } from "../core/memo.ts";
import { difference } from "../core/values.ts";
import { type ClaimGrant, type GrantedResponse, type LedgerEntry, ownIds } from "./entry.ts";
import type { Finding } from "./finding.ts";
import type { Hardware } from "./hardware.ts";
import { findById, type HeldEntry, nameInResource } from "./held.ts";
import type { Shown } from "./holder.ts";
import { responseOf } from "./responses.ts";
import type { ResourceSpec } from "./spec.ts";

/** An entry that has not ended, with what the host shows of its hardware. */
export interface Located extends HeldEntry {
  /** The spec that the hardware was looked for by: the config's, or else the entry's own. */
  readonly spec: ResourceSpec;
  readonly finding: Finding;
  /** Whether the entry's device files and numbers were recorded since the host last booted. */
  readonly isThisBoot: boolean;
  /** Those of the entry's device files that have not been removed or made anew. */
  readonly lasting: readonly HostNode[];
  /**
   * The numbers of the `lasting` files. If the finding lacks one of those files, the numbers of all
   * that it gives access to, such as a disk's partitions, are here too.
   */
  readonly kept: readonly number[];
  /** Other hardware that is now at the paths of device files which the entry has lost. */
  readonly successors: readonly Successor[];
}

/** A device file that the kernel has made where a granted one used to be. */
interface Successor {
  readonly number: number;
  /** The numbers of the others that it gives access to, such as a disk's partitions. */
  readonly covers: readonly number[];
}

/**
 * An entry, and where its hardware is now. It is immutable.
 *
 * It has three views of the hardware, which differ only in the odd cases. If a shared bundle of
 * /dev/a and /dev/b has /dev/b edited out, `hardware` has both and `offered` has only /dev/a. If
 * another pod then comes to have /dev/b, `present` has only /dev/a, and the other two are
 * undefined.
 *
 * For a pod with the disk sda and `with: [/dev/fuse]`, `direct` has sda, `holds` has sda, sda1 and
 * sg0, and `companions` has fuse. Once the disk is unplugged the first two are empty, and `exposes`
 * has sda's old number. If a disk that does not give its serial then turns up in its place, that is
 * in `suspects`.
 */
export interface Binding extends Located {
  /** What a container gets if it starts now. Undefined if there is a `problem`. */
  readonly hardware: Hardware | undefined;
  /** Why its containers may not start. */
  readonly problem: string | undefined;
  /** As much of it as a running container may have, even while it is settling or incomplete. */
  readonly present: Hardware | undefined;
  /**
   * The hardware as a new share of it would get it. Undefined if it is missing or someone else's.
   */
  readonly offered: Hardware | undefined;
  /** Whether it is surely unplugged or replaced, and not merely unreadable or short of a file. */
  readonly away: boolean;
  /**
   * Set if the hardware is only presumed to be the granted one, since that is nowhere to be seen.
   * It is the entry to record once a container has started on it.
   */
  readonly onceStarted?: LedgerEntry | undefined;
  /**
   * The numbers that its pods must have alone: those of the device files that they have or would
   * get.
   */
  readonly direct: readonly number[];
  /** The numbers in `direct`, and those of all else that the hardware gives access to. */
  readonly holds: readonly number[];
  /** The numbers of the device files that may be it, while it is missing. */
  readonly suspects: readonly number[];
  /** The numbers of the device files that came with it through `with`, which others may share. */
  readonly companions: readonly number[];
  /** The numbers that are no longer its own, but that its running containers can still open. */
  readonly exposes: readonly number[];
  /** The IDs whose containers have device files that lead nowhere, or to other hardware. */
  readonly staleIds: readonly string[];
}

/** A binding as one of its IDs has it. */
export interface BoundId extends Binding {
  /** What the ID's Allocate or prepare said. */
  readonly response: GrantedResponse;
}

/**
 * Whether a grant's containers can get its hardware without nodeplug being asked at their start.
 * The kubelet does not ask for a ResourceClaim's containers, and `follow` changes them as they run.
 */
export function getsItAtOnce(
  { claims }: LedgerEntry,
  { spec, isThisBoot }: Pick<Located, "spec" | "isThisBoot">,
): boolean {
  // After a reboot there is no container to follow until one has started.
  return claims !== undefined || (isThisBoot && !!spec.follow);
}

/** The binding that an ID is a share of. */
export function bindingOf(
  bindings: readonly Binding[],
  resource: string,
  id: string,
): Binding | undefined {
  return findById(byResource(bindings).get(resource), id);
}

/**
 * The binding behind an ID, if its resource is in nodeplug's own config format and the ID's record
 * in the ledger is not damaged.
 */
export function boundId(
  bindings: readonly Binding[],
  resource: string,
  id: string,
): BoundId | undefined {
  const binding = bindingOf(bindings, resource, id);
  if (!binding?.entry.spec.policy.guarded) return undefined;
  const response = responseOf(binding.entry, id);
  return response.damaged ? undefined : { ...binding, response };
}

/** The bindings by their resource, and within it by {@linkcode nameInResource}. */
export const byResource: (
  bindings: readonly Binding[],
) => ReadonlyMap<string, ReadonlyMap<string, Binding>> = memoize((bindings) => {
  const resources = new Map<string, Map<string, Binding>>();
  for (const binding of bindings) {
    const { spec, name } = binding.entry;
    const own = resources.get(spec.name) ?? new Map<string, Binding>();
    resources.set(spec.name, own.set(nameInResource(spec, name), binding));
  }
  return resources;
});

/** What each request of each prepared ResourceClaim was given, or of the claim with this UID. */
export function claimsIn(entries: readonly HeldEntry[], uid?: string): ClaimGrant[] {
  return entries.flatMap(({ entry }) =>
    (entry.claims ?? [])
      .filter(({ claim }) => uid === undefined || claim.uid === uid)
      .map((response) => ({ entry, response }))
  );
}

/** Like {@linkcode claimsIn}, with the {@linkcode ownIds} that lead back to each response. */
export function claimsByOwnIds(entries: readonly HeldEntry[], uid?: string): ClaimGrant[] {
  return claimsIn(entries, uid).map(({ entry, response }) => (
    { entry, response: { ...response, ids: ownIds(response) } }
  ));
}

/** The bindings that are new or have changed. One that has gone comes last, marked as ended. */
export function changedBindings(before: readonly Binding[], after: readonly Binding[]): Binding[] {
  if (before === after) return [];
  const { removed, added } = difference(before, after);
  const replaced = new Set(added.map(({ key }) => key));
  const ended = removed.filter(({ key }) => !replaced.has(key)).map((binding): Binding => (
    { ...binding, entry: { ...binding.entry, ended: true }, hardware: undefined }
  ));
  return [...added, ...ended];
}

/** The IDs whose running containers have device files that lead nowhere, or to other hardware. */
export function staleIdsIn(bindings: readonly Binding[]): Shown[] {
  return bindings.flatMap(({ entry, staleIds }) =>
    staleIds.map((id) => ({ resource: entry.spec.name, id }))
  );
}
