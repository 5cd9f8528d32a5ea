// What an author gives to `serve`. These comments are the contract that the rest of src/plugin
// keeps.

import type { Clock } from "../core/clock.ts";
import type { Device, Grant } from "../core/device.ts";
import type { Logger } from "../core/logger.ts";
import type { Transport } from "../core/transport.ts";

/** A series of device lists, each the whole list. A plain array is a series of one. */
export type DeviceSource<D extends Device = Device> =
  | AsyncIterable<readonly D[]>
  | ReadableStream<readonly D[]>
  | readonly D[];

/** The kubelet's question of which devices suit one container best. */
export interface Preference<D extends Device = Device> {
  /** The devices to choose from, including the required ones. */
  readonly available: readonly D[];
  /** Devices that the container gets whatever the answer. */
  readonly required: readonly D[];
  /** How many the container gets in all. */
  readonly size: number;
}

/**
 * One resource and its devices.
 *
 * Each hook is optional. It gets the objects that `devices` gave, with any fields of your own, and
 * a signal that aborts at its deadline or when the kubelet hangs up. To pass the deadline counts as
 * throwing. Throw an `RpcError` to choose the gRPC status that the kubelet sees.
 *
 * The kubelet never tells a plugin that a device is free again. `run`, from `nodeplug/daemon`,
 * works that out and has a hook for it.
 */
export interface Plugin<D extends Device = Device> {
  /** The name that pods ask for, as `domain/name`. */
  readonly resource: string;
  /**
   * The devices, or a function from a signal to them. The source is read once, however often the
   * kubelet reconnects.
   *
   * - Nothing registers before the first list, since a kubelet that has just started fails the pods
   *   whose devices are missing from it.
   * - A list that the kubelet has already is not sent again, but Allocate uses the new objects.
   * - If the source ends, its last list stands.
   * - If it throws, its devices turn unhealthy, and a function is called again after a pause that
   *   grows from 0.1 s to 30 s. Any other source that throws before its first list makes `serve`
   *   reject.
   * - A list is invalid if an ID is missing, too long or repeated, or if it takes more than 4 MiB.
   *   The devices are then unhealthy until a valid list comes.
   * - A device is unhealthy if it has a relative path, bad permissions, a malformed CDI name, or
   *   two host paths at one container path.
   * - Either of those last two faults makes `serve` reject if it is in the first list.
   */
  readonly devices:
    | DeviceSource<D>
    | ((signal: AbortSignal) => DeviceSource<D> | Promise<DeviceSource<D>>);
  /**
   * Runs once for each container when its pod is admitted, with the container's devices in order of
   * ID. Unknown and unhealthy IDs have been refused by then. What it returns is added to what the
   * devices carry, and the kubelet reuses that answer at each restart.
   *
   * It has 10 s. If it throws, or its result has an unknown key or cannot be delivered, the pod
   * fails for good.
   */
  allocate?(devices: readonly D[], signal: AbortSignal): Grant | void | Promise<Grant | void>;
  /**
   * Runs before `allocate`, and returns the devices that suit the container, best first. It has
   * 10 s. It is only advice: if it throws, that is logged and the kubelet chooses.
   */
  prefer?(question: Preference<D>, signal: AbortSignal): readonly D[] | Promise<readonly D[]>;
  /**
   * Runs before every start and restart of a container, also if a device is unhealthy by then. It
   * has 25 s, of the kubelet's 30. If it throws, the container waits and the kubelet tries again. A
   * run never overlaps an earlier one for the same device, even one that has passed its deadline.
   */
  preStart?(devices: readonly D[], signal: AbortSignal): void | Promise<void>;
}

/** Where a resource stands with the kubelet. */
export interface Status {
  /**
   * - `blocked`: no socket can be made in the plugin directory, or the source has yet to work.
   * - `standby`: another instance serves the resource, and this one takes over when it goes.
   * - `waiting`: this instance owns the resource, but the kubelet is not listening to it.
   * - `registered`: the kubelet has the list.
   */
  readonly state: "blocked" | "standby" | "waiting" | "registered";
  /** What is amiss, if anything is. A source that is failing shows here in any state. */
  readonly reason?: string;
}

/** Options for `serve`. */
export interface ServeOptions {
  /**
   * Ends the serving. `serve` then removes its socket and resolves. Without it, `serve` runs for
   * ever.
   */
  readonly signal?: AbortSignal;
  /** The directory that holds kubelet.sock. Defaults to /var/lib/kubelet/device-plugins. */
  readonly pluginDirectory?: string;
  /**
   * How to reach the kubelet. It defaults to gRPC on unix sockets, except in `nodeplug/core`.
   * Resources that are given the same transport share one watch and one connection.
   */
  readonly transport?: Transport;
  /** Defaults to silence. */
  readonly logger?: Logger;
  /**
   * One deadline for all three hooks, in place of their own. It may be Infinity, but the kubelet
   * admits no other pod on the node while it waits for `allocate` or `prefer`.
   */
  readonly hookTimeoutMs?: number;
  /**
   * Is told the status at each step, for probes. It is told `waiting` before the kubelet is called,
   * and may be told one state twice. What it throws is only logged.
   */
  readonly onStatus?: (status: Status) => void;
  /**
   * Is told each call about a container, and its error if it failed, for metrics. What it throws is
   * only logged.
   */
  readonly onCall?: (call: "allocate" | "prefer" | "preStart", error?: Error) => void;
  /** Defaults to real time. */
  readonly clock?: Clock;
}

/** The options with their defaults filled in, as the parts of `serve` share them. */
export interface Context extends Required<Omit<ServeOptions, "hookTimeoutMs">> {
  /** Undefined if each hook has its default. */
  readonly hookTimeoutMs: number | undefined;
  readonly resource: string;
}
