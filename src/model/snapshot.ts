import type { IdList } from "../core/ids.ts";
import type { Hardware, Miss } from "./hardware.ts";
import type { ResourceSpec } from "./spec.ts";

/** Every resource by its name, at one moment. What has not changed is the same object as before. */
export type Snapshot = ReadonlyMap<string, ResourceSnapshot>;

/** A resource's devices after overlaps and grants are settled, with a reason for each one left out. */
export interface ResourceSnapshot {
  readonly spec: ResourceSpec;
  /** In order of name. */
  readonly offers: readonly Offer[];
  readonly misses: readonly Miss[];
  /** Whether the resource, or a pod from before an edit, needs the start check. */
  readonly startCheck: boolean;
  /** Whether the config lacks the resource, so that it is served only for the pods that hold it. */
  readonly leftover: boolean;
  /** Whether the config, or a pod from before an edit, needs it served as a device plugin. */
  readonly byPlugin: boolean;
  /** The DRA drivers that the config, or a claim from before an edit, needs for it. */
  readonly drivers: readonly string[];
}

/** The device IDs of one piece of hardware. */
export interface Offer {
  readonly name: string;
  readonly ids: IdList;
  readonly healthy: boolean;
  readonly numa: readonly number[];
  /** Undefined if the hardware has gone, or is listed only because a pod holds it. */
  readonly hardware: Hardware | undefined;
  /** Why it is not healthy. */
  readonly problem: string | undefined;
}
