// The kubelet calls Allocate once, and replays the response at each start of the container. So an
// entry keeps what each response said, and these functions make and change that part of it.
//
// A container gets one CDI device for all its hardware of a resource. Each response has a tag, the
// list of a container's tags is called a set, and the CDI device is named after the set.

import { type HostNode, nodeNumber } from "../core/host_node.ts";
import { digest } from "../core/ids.ts";
import { equal } from "../core/values.ts";
import {
  type GrantedPath,
  type GrantedResponse,
  type LedgerEntry,
  type NodeKey,
  ownIds,
} from "./entry.ts";
import type { DevicePath, Hardware } from "./hardware.ts";
import { ownNodes } from "./reach.ts";
import type { CdiMode, ResourceSpec } from "./spec.ts";

/**
 * How many sets one response remembers. One that is dropped while in use is added again when its
 * container next starts.
 */
const MAX_SETS = 64;

/** The start of an entry for hardware that is at hand. */
export function entryFor(
  spec: ResourceSpec,
  { name, count, continues, label, keys, paths }: Hardware,
): Omit<LedgerEntry, "boot" | "responses"> {
  const nodes = ownNodes(paths).map(nodeKey);
  return { spec, name, count, continues, label, keys: keys ? [keys] : [], nodes };
}

/** How an entry records a device file. */
export function nodeKey({ path, entry }: HostNode): NodeKey {
  return { path, stamp: entry.stamp, number: nodeNumber(entry) };
}

/** What a response that is given now says of the hardware's paths. */
export function grantedPaths({ paths }: Pick<Hardware, "paths">): GrantedPath[] {
  return paths.map((one) => {
    const { path, containerPath, indexed, permissions, role, required, optional, shared } = one;
    return { path, containerPath, indexed, permissions, role, required, optional, shared };
  });
}

/** What a response that is given now says of the resource's mounts. */
export function grantedMounts({ mounts }: ResourceSpec): string[] | undefined {
  return mounts?.length ? mounts.map(({ path }) => path) : undefined;
}

/** The tag of some hardware's first response. It can be worked out again if the ledger is lost. */
export function firstTag(name: string, cdi: CdiMode | undefined): string {
  // A bare name is the tag of a CDI device that stands alone, as in release 0.1.0. One that goes
  // beside device files has other contents, so it is told apart by a NUL with an empty suffix.
  return cdi === "also" ? `${name}\0` : name;
}

/**
 * The response that is given now, before it joins a set.
 *
 * @param others The responses that other shares of the hardware were given.
 */
export function responseFor(
  hardware: Hardware,
  { cdi, udev }: Pick<GrantedResponse, "cdi" | "udev">,
  others: readonly GrantedResponse[],
): GrantedResponse {
  const paths = grantedPaths(hardware).map((granted, i) => {
    const { target } = hardware.paths[i] as DevicePath;
    return udev && target !== granted.path ? { ...granted, target } : granted;
  });
  const first = firstTag(hardware.name, cdi);
  // A CDI device follows its response, so its name must tell two responses apart.
  const rivals = others.filter((other) => cdi && other.cdi === cdi);
  const tag = rivals.find((other) => equal(other.paths, paths) && equal(other.udev, udev))?.tag ??
    (rivals.length > 0
      ? `${hardware.name}\0${digest(JSON.stringify([cdi, paths, udev]), 8)}`
      : first);
  return { cdi, tag, sets: [], paths, udev };
}

/** The response that `id` was given. */
export function responseOf({ responses, claims }: LedgerEntry, id: string): GrantedResponse {
  return claims?.find((claimed) => ownIds(claimed).includes(id)) ??
    responses.find(({ ids }) => ids?.includes(id)) ?? responses[0] as GrantedResponse;
}

/**
 * The entry, given whether a pod holds it through the device plugin. With no claim either, it ends.
 */
export function heldBy(entry: LedgerEntry, plugin: boolean): LedgerEntry {
  const claims = entry.claims?.length ? entry.claims : undefined;
  const onlyClaimed = (!plugin && claims !== undefined) || undefined;
  return { ...entry, claims, onlyClaimed, ended: (!plugin && !claims) || undefined };
}

/** The response, noting that it is delivered in `set` if it goes through CDI. */
export function inSet(response: GrantedResponse, set: readonly string[]): GrantedResponse {
  if (!response.cdi || response.sets.some((known) => equal(known, set))) return response;
  return { ...response, sets: [...response.sets, set].slice(-MAX_SETS) };
}

/**
 * The responses of shared hardware once `ids` have been given `next`.
 *
 * @param held The IDs that pods may hold already. It is called only if the hardware has changed.
 */
export function withResponse(
  [newest, ...older]: readonly GrantedResponse[],
  { next, ids, held }: { next: GrantedResponse; ids: readonly string[]; held: () => string[] },
): GrantedResponse[] {
  const same = newest !== undefined && equal({ ...newest, sets: [] }, { ...next, sets: [] });
  if (newest && !same) {
    const named = new Set(older.flatMap((response) => response.ids ?? []));
    older.unshift({ ...newest, ids: held().filter((id) => !named.has(id)) });
  }
  const first = same ? next.sets.reduce(inSet, newest) : next;
  return [first, ...withoutIds(older, (id) => ids.includes(id))];
}

/** The responses, less the IDs that `isOver` picks and any older response that then has none. */
export function withoutIds(
  responses: readonly GrantedResponse[],
  isOver: (id: string) => boolean,
): GrantedResponse[] {
  return responses.map((r) => r.ids ? { ...r, ids: r.ids.filter((id) => !isOver(id)) } : r)
    .filter(({ ids }) => ids?.length !== 0);
}
