// What the kubelet says about who has which device: the holders of IDs, the containers that name a
// claim, and the interface through which the kubelet is asked.

import type { CdiMode } from "./spec.ts";

/** A device ID that the kubelet has given to a container. */
export interface Holder {
  /** The resource's full name. */
  readonly resource: string;
  /** The device's ID. */
  readonly id: string;
  /** The pod's namespace. */
  readonly namespace: string;
  /** The pod's name. */
  readonly pod: string;
  /** The container's name. */
  readonly container: string;
}

/** A container that names a ResourceClaim. */
export interface ClaimUser extends Pick<Holder, "namespace" | "pod" | "container"> {
  /** The claim's name, in the pod's namespace. */
  readonly claim: string;
  /** The drivers of the claim's devices. */
  readonly drivers: readonly string[];
}

/** What the kubelet says about who holds which ID. */
export interface HolderSource {
  /** Where `list` asks, for messages. */
  readonly socket: string;
  /** A value that differs for each run of the kubelet, or undefined if there is no socket. */
  run(): string | undefined;
  /** Asks the running kubelet. Rejects if it does not answer in time. */
  list(): Promise<readonly Holder[]>;
  /** Asks it which containers name which ResourceClaims. */
  claimUsers(): Promise<readonly ClaimUser[]>;
  /** The IDs in the kubelet's checkpoint, or undefined if it cannot be read. */
  checkpoint(): readonly Shown[] | undefined;
  /** Reports each write of the checkpoint. Returns how to stop. */
  watchCheckpoint(listener: () => void): () => void;
}

/** What tells an ID from those of other resources. */
export function holderKey({ resource, id }: Pick<Holder, "resource" | "id">): string {
  return `${resource} ${id}`;
}

/** An ID that the kubelet shows, and its pod if it was the list that showed it. */
export interface Shown extends Pick<Holder, "resource" | "id"> {
  readonly holder?: Holder | undefined;
  /** How its Allocate response delivers it, if it was the checkpoint that showed it. */
  readonly delivery?: (() => CdiMode | "direct" | undefined) | undefined;
}

/** The holders of some IDs. */
export function holdersOf(ids: readonly Shown[], holders: readonly Holder[]): Holder[] {
  const keys = new Set(ids.map(holderKey));
  return holders.filter((holder) => keys.has(holderKey(holder)));
}
