// Who the users of some hardware are, and when one has surely gone. A wipe cannot be undone, so it needs
// firmer proof than the end of a grant, which rests on the kubelet's list and can be taken back.
//
// - A pod has gone once the kubelet's checkpoint lacks its UID. The checkpoint had it when it started, and
//   the kubelet takes it out only when all the pod's containers have ended, or it was deleted by force.
// - A claim has gone once it has been unprepared, which is the one way in which the ledger loses a claim.
// - If the checkpoint cannot be read, a pod has gone once the kubelet allocates its ID again.

import type { HeldId } from "../frontends/hooks.ts";
import type { Allocation } from "../kube/checkpoint.ts";
import type { Binding } from "../model/binding.ts";
import { type LedgerEntry, ownIds, responsesOf } from "../model/entry.ts";
import { findById } from "../model/held.ts";
import { responseOf } from "../model/responses.ts";
import type { User } from "./uses.ts";

/** The kubelet's checkpoint, or undefined if it cannot be read. */
export type Checkpoint = readonly Allocation[] | undefined;

/** The user that a container with this ID belongs to. */
export function userOf({ id, bound: { entry, response } }: HeldId, checkpoint: Checkpoint): User {
  if (response.claim) return { id, claimUid: response.claim.uid };
  const allocation = checkpoint?.find((one) => one.resource === entry.spec.name && one.id === id);
  return { id, podUid: allocation?.podUid };
}

export function isSameUser(a: User, b: User): boolean {
  if (a.claimUid ?? b.claimUid) return a.claimUid === b.claimUid;
  return a.podUid && b.podUid ? a.podUid === b.podUid : a.id === b.id;
}

export function hasPodGone({ podUid }: User, checkpoint: Checkpoint): boolean {
  return podUid !== undefined && checkpoint?.every((one) => one.podUid !== podUid) === true;
}

/** @param entry What the ledger has for the user's ID, whether or not that has ended. */
export function hasClaimGone({ claimUid }: User, entry: LedgerEntry | undefined): boolean {
  return claimUid !== undefined && entry !== undefined &&
    !entry.claims?.some(({ claim }) => claim.uid === claimUid);
}

/** Whether a grant has a holder that could start without being recorded. */
export function hasUnrecordedUser({ entry }: Binding): boolean {
  return responsesOf(entry).some(({ hooked }) => !hooked);
}

/**
 * The holders of a grant whose containers were never recorded, and so may have started. They are from before
 * the resource had the hook, or their records have been lost.
 */
export function unrecordedUsers(binding: Binding, checkpoint: Checkpoint): User[] {
  const { entry, holders } = binding;
  const claims = (entry.claims ?? []).filter(({ hooked }) => !hooked)
    .map((response) => ({ id: ownIds(response)[0] ?? "", claimUid: response.claim.uid }));
  const own = new Map([["", binding]]);
  const pods: User[] = checkpoint
    ?.filter(({ resource, id }) => resource === entry.spec.name && findById(own, id))
    .map(({ id, podUid }) => ({ id, podUid })) ??
    [...holders.keys()].map((id) => ({ id }));
  return [
    ...claims,
    ...entry.onlyClaimed ? [] : pods.filter(({ id }) => !responseOf(entry, id).hooked),
  ];
}
