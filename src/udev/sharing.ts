// Tells which devices each container's udev folder is for. That is the folder which its /run/udev
// and its directories of links are mounted from.
//
// A container has one /run/udev. If it has two resources with `udev`, each response mounts its own
// folder there, and the kubelet keeps either one. So each of the two folders has to hold the
// devices of both. The kubelet's checkpoint says which IDs are in one container. Nothing says that
// of claims before their containers start, so a claim counts as being in every container of the pod
// that it was prepared for. Those containers see its records, though each can open only its own
// devices. A claim that was reserved for several pods by then counts as no pod's, so a container
// may lack the records of one of its claims or resources.

import { byName, groupBy } from "../core/values.ts";
import type { Member } from "../delivery/restart.ts";
import { claimFolder, pluginFolder } from "../delivery/udev.ts";
import type { Allocation } from "../kube/checkpoint.ts";
import { type Binding, boundId } from "../model/binding.ts";
import type { GrantedResponse } from "../model/entry.ts";

/** One ID of a container, with the UID of its pod. */
export type Held = Pick<Allocation, "resource" | "id" | "podUid" | "container">;

/** A container's share of some hardware. */
interface Share extends Member {
  readonly binding: Binding;
}

/** What one Allocate response, or one request of a claim, gives of one resource. */
interface Part {
  readonly resource: string;
  /** The name of the folder that it mounts, among those of its resource. */
  readonly name: string;
  readonly podUid: string;
  /** Undefined for a claim. */
  readonly container: string | undefined;
  readonly shares: readonly Share[];
}

/** A folder, and all the parts whose devices it holds. */
export interface Folder extends Pick<Part, "resource" | "name"> {
  readonly parts: readonly (readonly Share[])[];
}

/** The folders that some containers and all claims mount. */
export function foldersOf(bindings: readonly Binding[], held: readonly Held[]): Folder[] {
  const parts = [...pluginParts(bindings, held), ...claimParts(bindings)];
  const byPod = groupBy(parts, ({ podUid }) => podUid);
  const companionsOf = ({ podUid, container }: Part): Part[] =>
    (byPod.get(podUid) ?? []).filter((other) =>
      container === undefined || other.container === undefined || other.container === container
    );
  // An init container's ID is given again to a later container, so two parts can mount one folder.
  const byFolder = groupBy(parts, ({ resource, name }) => `${resource} ${name}`);
  return [...byFolder.values()].map((mounting) => ({
    resource: mounting[0].resource,
    name: mounting[0].name,
    parts: [...new Set(mounting.flatMap(companionsOf))].map(({ shares }) => shares),
  }));
}

function pluginParts(bindings: readonly Binding[], held: readonly Held[]): Part[] {
  const groups = groupBy(held, (one) => `${one.podUid} ${one.container} ${one.resource}`);
  return [...groups.values()].flatMap((group) => {
    const { resource, podUid, container } = group[0];
    const ids = group.map(({ id }) => id);
    const shares = ids.flatMap((id) => {
      const bound = boundId(bindings, resource, id);
      return bound && !bound.response.claim ? shareOf(bound, bound.response) : [];
    });
    if (shares.length === 0) return [];
    return { resource, name: pluginFolder(ids), podUid, container, shares: inOrder(shares) };
  });
}

function claimParts(bindings: readonly Binding[]): Part[] {
  const requests = bindings.flatMap((binding) =>
    (binding.entry.claims ?? []).flatMap((response) =>
      shareOf(binding, response).map((share) => ({ share, claim: response.claim }))
    )
  );
  const groups = groupBy(
    requests,
    ({ share, claim }) => `${share.spec.name} ${claimFolder(claim)}`,
  );
  return [...groups.values()].map((group) => {
    const { share, claim } = group[0];
    return {
      resource: share.spec.name,
      name: claimFolder(claim),
      podUid: claim.podUid ?? claim.uid,
      container: undefined,
      shares: inOrder(group.map(({ share }) => share)),
    };
  });
}

/**
 * There is none if the response was given without `udev`. Hardware that is away has no device
 * files.
 */
function shareOf(binding: Binding, response: GrantedResponse): Share[] {
  const { entry: { spec, name, count }, present = { name, count, paths: [] } } = binding;
  return response.udev ? [{ binding, spec, response, hardware: present }] : [];
}

/** One share for each piece of hardware, in the order that `{index}` follows. */
function inOrder(shares: readonly Share[]): Share[] {
  const distinct = new Map(shares.map((share) => [share.hardware.name, share]));
  return [...distinct.values()].sort((a, b) => byName(a.hardware, b.hardware));
}
