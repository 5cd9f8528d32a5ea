// The scheduler's part in a pod's life: it waits until the node has enough free devices, gives a
// claim those that come through DRA, and leaves the others for the kubelet to choose.

import { quote } from "../core/errors.ts";
import type { Kubelet } from "../kubelet/kubelet.ts";
import { containerSpecs, countOf, type InitContainer, type Limits } from "../kubelet/pod_spec.ts";
import type { ResourceSpec } from "../model/spec.ts";
import type { MemoryApiServer } from "./api_server.ts";
import type { Claim } from "./claim.ts";
import type { Claims } from "./claims.ts";
import { PodClaim } from "./pod_claim.ts";
import type { Time } from "./time.ts";
import type { PodOptions } from "./types.ts";

/** How long a pod may be pending. It is more than any hardware takes to be offered. */
const PENDING_MS = 30_000;

/**
 * A pod that has been bound to the node. Its limits are those that the kubelet's device manager
 * serves.
 */
export interface Placement {
  readonly name: string;
  readonly uid: string;
  readonly limits: Limits;
  readonly initContainers: readonly (InitContainer & { name: string; runsMs?: number })[];
  readonly claim: PodClaim | undefined;
  /** Takes the pod out of the API server, and frees its claim if no other pod has that. */
  readonly remove: () => void;
}

/** What a {@linkcode Scheduler} works with. */
interface SchedulerOptions {
  readonly api: MemoryApiServer;
  readonly claims: Claims;
  readonly kubelet: Kubelet;
  readonly time: Time;
  /** The resources of the newest config. */
  readonly specs: () => readonly ResourceSpec[];
  /** The IDs of a resource that the kubelet has given to pods. */
  readonly heldIds: (resource: string) => readonly string[];
}

/** Places pods on the one node. */
export class Scheduler {
  readonly #options: SchedulerOptions;
  #made = 0;

  constructor(options: SchedulerOptions) {
    this.#options = options;
  }

  /** @throws If the config has no resource of that name, with or without its domain. */
  specOf(resource: string): ResourceSpec {
    const specs = this.#options.specs();
    const spec = specs.find(({ name }) => name === resource || name.endsWith(`/${resource}`));
    if (spec) return spec;
    const known = specs.map(({ name }) => name).join(", ");
    throw new RangeError(`The config has no resource ${quote(resource)}: it has ${known}`);
  }

  /** The IDs that a new pod could get. Under DRA, hardware is there once for each free share. */
  free(resource: string): string[] {
    const { claims, kubelet, heldIds } = this.#options, { name, dra } = this.specOf(resource);
    if (dra) return claims.free().filter((one) => one.resource === name).map(({ id }) => id);
    const held = heldIds(name);
    return kubelet.view(name).healthy.filter((id) => !held.includes(id));
  }

  /** @throws If the pod is still pending after 30 s. */
  async place(limits: Limits, options: PodOptions): Promise<Placement> {
    const { api, claims, time } = this.#options, n = ++this.#made;
    const pod = { name: options.name ?? `pod-${n}`, uid: `pod-uid-${n}` };
    if (api.pods.has(pod.name)) throw new Error(`The pod ${quote(pod.name)} exists already`);
    const inits = options.initContainers ?? [];
    const containers = containerSpecs(limits, inits);
    const demand = this.#demandOf(containers.map(({ limits }) => limits));
    const shared = (): Claim | undefined =>
      [...claims.allocated].find(({ name }) => name === options.claim);
    const lacking = (): string | undefined =>
      [...demand].find(([{ name, dra }, wanted]) => !(dra && shared()) && !this.#has(name, wanted))
        ?.[0].name;
    if (!await time.until(() => lacking() === undefined, PENDING_MS)) {
      throw new Error(`Cannot schedule ${quote(pod.name)}: Insufficient ${lacking()}`);
    }

    const claim = shared() ?? this.#allocate(demand, options.claim ?? `${pod.name}-devices`);
    const consumers = claim?.object.status;
    if (consumers) consumers.reservedFor = [...consumers.reservedFor, { resource: "pods", ...pod }];
    api.addPod(pod);
    const requests = containers.map(({ name, limits }) =>
      [name, Object.keys(this.#only(limits, { dra: true })).map(requestFor)] as const
    );
    return {
      ...pod,
      limits: this.#only(limits, { dra: false }),
      initContainers: inits.map((init, i) => (
        {
          ...init,
          name: containers[i]?.name ?? "",
          limits: this.#only(init.limits, { dra: false }),
        }
      )),
      claim: claim && new PodClaim(claim, new Map(requests)),
      remove() {
        api.pods.delete(pod.name);
        if (!claim || !consumers) return;
        consumers.reservedFor = consumers.reservedFor.filter(({ uid }) => uid !== pod.uid);
        if (consumers.reservedFor.length > 0) return;
        if (options.claim === undefined) claims.delete(claim);
        else claims.deallocate(claim);
      },
    };
  }

  /** The largest limit that any of the containers has for each resource. */
  #demandOf(all: readonly Limits[]): Map<ResourceSpec, Limits[string]> {
    const demand = new Map<ResourceSpec, Limits[string]>();
    for (const [resource, wanted] of all.flatMap((limits) => Object.entries(limits))) {
      const spec = this.specOf(resource);
      if (countOf(wanted) > countOf(demand.get(spec) ?? 0)) demand.set(spec, wanted);
    }
    return demand;
  }

  #has(resource: string, wanted: Limits[string]): boolean {
    const free = this.free(resource);
    return typeof wanted === "number"
      ? free.length >= wanted
      : wanted.every((id) => free.includes(id));
  }

  /** The limits of one mode, by their resources' full names. */
  #only(limits: Limits, { dra }: { dra: boolean }): Limits {
    return Object.fromEntries(
      Object.entries(limits).flatMap(([resource, wanted]) => {
        const spec = this.specOf(resource);
        return Boolean(spec.dra) === dra ? [[spec.name, wanted]] : [];
      }),
    );
  }

  /**
   * Gives a claim one request for each resource that has `dra`. A claim that exists keeps its UID.
   */
  #allocate(demand: ReadonlyMap<ResourceSpec, Limits[string]>, name: string): Claim | undefined {
    const { api, claims } = this.#options;
    const devices = [...demand].filter(([{ dra }]) => dra).flatMap(([spec, wanted]) => {
      const free = claims.free().filter(({ resource }) => resource === spec.name);
      const chosen = typeof wanted === "number"
        ? free.slice(0, wanted)
        : wanted.flatMap((id) => free.find((one) => one.id === id) ?? []);
      return chosen.map((device) => ({ ...device, request: requestFor(spec.name) }));
    });
    if (devices.length === 0) return undefined;
    return claims.allocate(devices, { name, uid: api.resourceclaims.get(name)?.metadata.uid });
  }
}

/** A request's name is a DNS label. */
function requestFor(resource: string): string {
  return resource.toLowerCase().replace(/[^a-z\d]+/g, "-");
}
