// Works out the *users* of some hardware, which are the pods and claims that may have it, and when
// one has surely gone. The daemon frees a device when the kubelet's pod-resources list lacks its
// pod, and can take that back. A wipe cannot be taken back, so it needs firmer proof:
//
// - A pod has gone once the kubelet's checkpoint lacks its UID. The checkpoint had it when it
//   started, and the kubelet takes it out only when all the pod's containers have ended, or it was
//   deleted by force.
// - A claim has gone once it has been unprepared, which is the one way in which the ledger of
//   grants loses a claim.
// - If the checkpoint cannot be read, a pod has gone once the kubelet allocates its ID again. The
//   same goes for a pod that is missing from a checkpoint which was lost and made anew, since a
//   kubelet that starts without one forgets pods that still run.

import type { HeldId } from "../frontends/hooks.ts";
import type { Allocation } from "../kube/checkpoint.ts";
import type { Binding } from "../model/binding.ts";
import { type GrantedResponse, type LedgerEntry, ownIds, responsesOf } from "../model/entry.ts";
import { findById } from "../model/held.ts";
import { responseOf } from "../model/responses.ts";
import type { Use, User } from "./uses.ts";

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

/** A pod as the checkpoint shows it now, or undefined if that shows it to have gone. */
export function podIfStillThere(
  user: User,
  resource: string,
  checkpoint: Checkpoint,
): User | undefined {
  const { id, podUid, isLost } = user;
  if (checkpoint === undefined) return podUid ? { id, podUid, isLost: true } : user;
  if (checkpoint.some((one) => one.podUid === podUid)) return isLost ? { id, podUid } : user;
  const holder = checkpoint.find((one) => one.resource === resource && one.id === id);
  if (podUid === undefined) return holder ? { id, podUid: holder.podUid } : user;
  return isLost && !holder ? user : undefined;
}

/** Whether a user is a pod whose end the checkpoint cannot show. */
export function isUntraced({ podUid, claimUid, isLost }: User, checkpoint: Checkpoint): boolean {
  return !claimUid && (!podUid || !checkpoint || isLost === true);
}

/**
 * Whether a user is a claim that has been unprepared.
 *
 * @param entry What the ledger has for the user's ID, whether or not that grant has ended.
 */
export function hasClaimGone({ claimUid }: User, entry: LedgerEntry | undefined): boolean {
  return claimUid !== undefined && entry !== undefined &&
    !entry.claims?.some(({ claim }) => claim.uid === claimUid);
}

/** Whether an ID of a grant's resource is one of that grant's. */
function isOfGrant(id: string, binding: Binding): boolean {
  return findById(new Map([[binding.entry.name, binding]]), id) !== undefined;
}

/**
 * The users that may start under one of a grant's IDs, whatever hardware that stood for when they
 * came.
 */
export function usersOfGrant(binding: Binding, uses: readonly Use[]): User[] {
  const users = uses.filter(({ resource }) => resource === binding.spec.name)
    .flatMap(({ users, waiting = [] }) => [...users, ...waiting])
    .filter(({ id }) => isOfGrant(id, binding));
  return users.filter((user, i) => users.findIndex((other) => isSameUser(other, user)) === i);
}

/**
 * Whether a grant has a holder whose containers may have started without being recorded as users.
 */
export function hasUnrecordedUser({ entry }: Binding): boolean {
  return responsesOf(entry).some(({ hooked }) => !hooked);
}

/**
 * The holders of a grant whose containers were never recorded, and so may have started. They are
 * from before the resource had the hook, or their records have been lost.
 */
export function unrecordedUsers(binding: Binding, checkpoint: Checkpoint): User[] {
  return holdersOf(binding, checkpoint, ({ hooked }) => !hooked);
}

/** The holders of a grant that may have started, for when the record of which did has been lost. */
export function possibleUsers(binding: Binding, checkpoint: Checkpoint): User[] {
  const { provisional, count, claims } = binding.entry;
  const isWaitingToStart = provisional && count === 1 && !claims;
  return isWaitingToStart ? [] : holdersOf(binding, checkpoint, () => true);
}

/** The claims and pods that hold a grant, and whose response `isWanted` picks. */
function holdersOf(
  binding: Binding,
  checkpoint: Checkpoint,
  isWanted: (response: GrantedResponse) => boolean,
): User[] {
  const { entry, holders } = binding;
  const claims = (entry.claims ?? []).filter(isWanted)
    .map((response) => ({ id: ownIds(response)[0] ?? "", claimUid: response.claim.uid }));
  if (entry.onlyClaimed) return claims;
  const pods: User[] = checkpoint
    ?.filter(({ resource, id }) => resource === entry.spec.name && isOfGrant(id, binding))
    .map(({ id, podUid }) => ({ id, podUid })) ??
    [...holders.keys()].map((id) => ({ id }));
  return [...claims, ...pods.filter(({ id }) => isWanted(responseOf(entry, id)))];
}
