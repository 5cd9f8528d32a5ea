import { quote } from "../core/errors.ts";
import type { PodRuntime } from "./pod.ts";

/**
 * What a container asks for, by resource: a number of devices or, unlike in a cluster, their IDs.
 */
export type Limits = Readonly<Record<string, number | readonly string[]>>;

/** How many devices one limit asks for. */
export function countOf(limit: Limits[string]): number {
  return typeof limit === "number" ? limit : limit.length;
}

/** A container that starts before its pod's main one. */
export interface InitContainer {
  /** What it asks for. */
  readonly limits: Limits;
  /** Defaults to "init-1", "init-2" and so on. */
  readonly name?: string;
  /** Whether it keeps running, and so keeps its devices from the containers after it. */
  readonly sidecar?: boolean;
}

/** Options for admitting a pod. */
export interface AdmitOptions {
  /** Defaults to "pod-1", "pod-2" and so on. */
  readonly name?: string;
  /** They are allocated and started in this order, before the main container. */
  readonly initContainers?: readonly InitContainer[];
  /** Defaults to one that no other pod of this kubelet has had. */
  readonly uid?: string;
  /** Runs its containers. Without one, a container that passes PreStartContainer has started. */
  readonly runtime?: PodRuntime;
}

/** One container of a pod that the API server has accepted. */
export interface ContainerSpec {
  readonly name: string;
  readonly role: "init" | "sidecar" | "main";
  readonly limits: Limits;
}

/** A pod's containers in the order of their start. It refuses what the API server would. */
export function containerSpecs(limits: Limits, inits: readonly InitContainer[]): ContainerSpec[] {
  const specs = inits.map(({ limits, name, sidecar }, i): ContainerSpec => (
    { limits, name: name ?? `init-${i + 1}`, role: sidecar ? "sidecar" : "init" }
  ));
  specs.push({ limits, name: "main", role: "main" });
  for (const [resource, limit] of specs.flatMap(({ limits }) => Object.entries(limits))) {
    if (typeof limit !== "number") continue;
    const must = `Cannot ask for ${limit} of ${quote(resource)}: a limit must be`;
    if (limit < 0) throw new RangeError(`${must} greater than or equal to 0`);
    if (!Number.isInteger(limit)) throw new RangeError(`${must} an integer`);
  }
  return specs;
}
