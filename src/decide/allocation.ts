// Decides which hardware an Allocate call or the prepare of a ResourceClaim gets, and returns the
// edits that record that in the ledger. The record is called a grant. Nothing here reads the host
// or writes a file.

import type { FullGrant } from "../core/device.ts";
import { Code, quote, RpcError } from "../core/errors.ts";
import { digest } from "../core/ids.ts";
import { byName } from "../core/values.ts";
import { byResource } from "../model/binding.ts";
import type { Edit } from "../model/edit.ts";
import {
  type ClaimGrant,
  type ClaimRequest,
  type ClaimResponse,
  type LedgerEntry,
  ownIds,
} from "../model/entry.ts";
import type { Hardware } from "../model/hardware.ts";
import { describeHolder, type HeldEntry, nameInResource, pluginIds } from "../model/held.ts";
import {
  entryFor,
  grantedMounts,
  grantedPaths,
  heldBy,
  inSet,
  responseFor,
  withResponse,
} from "../model/responses.ts";
import { offerOf, type Snapshot } from "../model/snapshot.ts";
import type { CdiMode, ResourceSpec } from "../model/spec.ts";
import { withoutContainers } from "../model/stale.ts";
import { type GrantedUdev, grantedUdev } from "../model/udev.ts";

/** One container's hardware of one resource, in the order that `{index}` follows. */
export interface Choice {
  readonly spec: ResourceSpec;
  readonly devices: readonly Chosen[];
  readonly udev: GrantedUdev | undefined;
}

/** One piece of hardware, with the IDs that a container asks for of it. */
export interface Chosen {
  readonly hardware: Hardware;
  readonly ids: readonly string[];
  /** The grant that it has already, if that has not ended. */
  readonly held: HeldEntry | undefined;
  /**
   * Whether it is healthy only because that grant's pod seems to hold it, and would be withheld if
   * free.
   */
  readonly hasProblemOnceFree: boolean;
}

/**
 * The hardware behind some IDs.
 *
 * @throws {RpcError} Unless they are all healthy.
 */
export function select(snapshot: Snapshot, resource: string, ids: readonly string[]): Choice {
  const spec = snapshot.resources.get(resource)?.spec;
  if (!spec) throw new RpcError(Code.NotFound, "The resource is no longer served");
  const grants = byResource(snapshot.bindings).get(resource);
  const selected = new Map<Hardware, Chosen>();
  for (const id of ids) {
    const offer = offerOf(snapshot, resource, id);
    if (!offer) throw new RpcError(Code.NotFound, `The device ${quote(id)} is unknown or absent`);
    const { hardware, problem, problemOnceFree } = offer;
    if (!hardware || problem) {
      const message = `The device ${quote(id)} is unhealthy: ${problem}`;
      throw new RpcError(Code.FailedPrecondition, message);
    }
    selected.set(hardware, {
      hardware,
      ids: [...selected.get(hardware)?.ids ?? [], id],
      held: grants?.get(nameInResource(spec, hardware.name)),
      hasProblemOnceFree: problemOnceFree !== undefined,
    });
  }
  const devices = [...selected.values()].sort((a, b) => byName(a.hardware, b.hardware));
  return { spec, devices, udev: spec.udev && grantedUdev(snapshot) };
}

/**
 * The edits that record an Allocate. `set` has the tag of each piece of hardware, and the
 * container's CDI device is named after that list.
 */
export function allocation(
  { spec, devices, udev }: Choice,
  { cdi, boot }: { cdi: CdiMode | undefined; boot: string },
): { edits: Edit[]; set: string[] } {
  const mounts = grantedMounts(spec);
  // A CDI device for exclusive hardware is one container's alone, so it can mount that container's
  // folder of udev records.
  const hasOwnSpec = cdi === "also" && devices.every(({ hardware }) => hardware.count === 1);
  const grants = devices.map((device) => {
    // A new share of shared hardware joins its grant. If exclusive hardware is allocated again, the
    // kubelet knows that its last pod has gone, so the old grant is replaced.
    const joined = device.hardware.count > 1 ? device.held : undefined;
    const given = { cdi, udev: udev && hasOwnSpec ? { ...udev, id: device.ids[0] } : udev };
    const response = responseFor(device.hardware, given, joined?.entry.responses ?? []);
    return { device, joined, response: { ...response, mounts, hooked: spec.hooks?.release } };
  });
  const set = grants.map(({ response }) => response.tag);
  const edits = grants.map(({ device, joined, response }): Edit => {
    const { hardware, ids, hasProblemOnceFree } = device;
    const next = inSet(response, set);
    if (joined === undefined) {
      const provisional = hasProblemOnceFree || spec.hooks !== undefined || undefined;
      const entry = { ...entryFor(spec, hardware), boot, responses: [next], provisional };
      return { type: "allocate", entry, ids };
    }
    const { count, responses } = joined.entry;
    const entry = {
      ...heldBy(withoutContainers(joined.entry, (id) => ids.includes(id)), true),
      spec,
      count: Math.max(count, hardware.count),
      responses: withResponse(responses, { next, ids, held: () => pluginIds(joined) }),
    };
    return { type: "allocate", entry, ids };
  });
  return { edits, set };
}

/**
 * The scheduler can give a device to the next claim while the last one's containers still run.
 *
 * @param asking The request. With `adminAccess` it takes no share, so nobody is in its way.
 * @throws {RpcError} If another claim or a pod of the device plugin has one of the IDs.
 */
export function assertUnclaimed({ devices }: Choice, asking: ClaimRequest): void {
  if (asking.adminAccess) return;
  for (const { hardware, ids, held } of devices) {
    if (held === undefined) continue;
    const others = held.entry.claims?.filter(({ claim }) => claim.uid !== asking.uid) ?? [];
    const taken = new Set([...pluginIds(held), ...others.flatMap(ownIds)]);
    const id = ids.find((id) => taken.has(id) || (hardware.count === 1 && taken.size > 0));
    if (id === undefined) continue;
    const message = `The device ${quote(id)} is not free yet: ${describeHolder(held)}`;
    throw new RpcError(Code.FailedPrecondition, message);
  }
}

/**
 * The scheduler gives a request with `adminAccess` a device whoever else has it, and goes on giving
 * that device to others. Only shared hardware can bear that.
 *
 * @throws {Error} If the request has `adminAccess` and some of the hardware is exclusive. Waiting
 *   is no use.
 */
export function assertMayMonitor({ spec, devices }: Choice, { adminAccess }: ClaimRequest): void {
  const exclusive = devices.find(({ hardware }) => hardware.count === 1);
  if (!adminAccess || exclusive === undefined) return;
  throw new Error(
    `adminAccess is refused, as it would put the exclusive device ${
      quote(exclusive.hardware.name)
    } ` +
      `in two pods. Ask without it, or share ${spec.name} by giving it a count above 1`,
  );
}

/** The edits that record all the requests of a claim, each with what it has selected. */
export function preparation(
  requests: readonly { selection: Choice; claim: ClaimRequest }[],
  boot: string,
): Edit[] {
  // Two requests may have shares of one device, so each builds on what the last one made of it.
  const entries = new Map<Hardware, LedgerEntry>();
  return requests.flatMap(({ selection: { spec, devices, udev }, claim }) => {
    // The kubelet keeps the first CDI names that it is given, so these rest on nothing that
    // changes.
    const suffix = digest(`${claim.uid} ${claim.request}`, 16);
    const tagOf = (name: string): string => `${name}\0${suffix}`;
    // A request whose devices came from several pools is recorded pool by pool, but has one CDI
    // device.
    const names = claim.together ?? devices.map(({ hardware }) => hardware.name);
    const common = {
      cdi: "only",
      sets: [names.map(tagOf)],
      mounts: grantedMounts(spec),
      hooked: spec.hooks?.release,
      udev,
    } as const;
    return devices.map((device): Edit => {
      const { hardware, ids, held } = device;
      const tag = tagOf(hardware.name);
      const response: ClaimResponse = { ...common, tag, paths: grantedPaths(hardware), ids, claim };
      const known = entries.get(hardware) ?? held?.entry;
      const base: LedgerEntry = known
        ? { ...known, spec, count: Math.max(known.count, hardware.count) }
        : {
          ...entryFor(spec, hardware),
          boot,
          responses: [responseFor(hardware, { cdi: "only" }, [])],
        };
      const claims = [...base.claims?.filter((other) => other.tag !== tag) ?? [], response];
      const entry = heldBy({ ...base, claims }, (held?.holders.size ?? 0) > 0);
      entries.set(hardware, entry);
      return { type: "prepare", entry, ids: ownIds(response) };
    });
  });
}

/** The edits that record what a program has added to one request of a claim. */
export function addition(
  live: readonly HeldEntry[],
  request: ClaimGrant,
  extra: FullGrant,
): Edit[] {
  const { entry: { spec }, response: { claim } } = request;
  const isIts = (one: ClaimResponse): boolean =>
    one.claim.uid === claim.uid && one.claim.request === claim.request;
  return live.filter(({ entry }) => entry.spec.name === spec.name && entry.claims?.some(isIts))
    .map(({ entry }) => {
      const claims = entry.claims?.map((one) => isIts(one) ? { ...one, extra } : one);
      return { type: "update", entry: { ...entry, claims } };
    });
}

/** The edits that take one driver's part of a claim out of the ledger. */
export function unpreparation(live: readonly HeldEntry[], uid: string, driver: string): Edit[] {
  return live.flatMap(({ entry, holders }): Edit | [] => {
    const claims = entry.claims?.filter(({ claim }) =>
      claim.uid !== uid || claim.driver !== driver
    );
    if (claims?.length === entry.claims?.length) return [];
    return { type: "update", entry: heldBy({ ...entry, claims }, holders.size > 0) };
  });
}
