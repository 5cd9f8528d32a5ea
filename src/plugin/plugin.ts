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
 * One resource and its devices. Hooks receive the objects that `devices` gave, with any fields of
 * your own, and a signal that aborts at their deadline.
 */
export interface Plugin<D extends Device = Device> {
  /** The name that pods ask for, as `domain/name`. */
  readonly resource: string;
  /**
   * The devices. The source is read once, however often the kubelet reconnects. If it ends, its
   * last list stands. If it throws, its devices turn unhealthy and a function is called again
   * after a pause. Any other source that throws before its first list makes `serve` reject.
   */
  readonly devices:
    | DeviceSource<D>
    | ((signal: AbortSignal) => DeviceSource<D> | Promise<DeviceSource<D>>);
  /**
   * Runs when a pod is admitted, with one container's devices in order of ID. What it returns is
   * added to what they carry, and is reused at each restart. Throwing fails the pod for good.
   */
  allocate?(devices: readonly D[], signal: AbortSignal): Grant | void | Promise<Grant | void>;
  /** Picks devices for a container. It is advice, so a failure is logged and the pod goes on. */
  prefer?(question: Preference<D>, signal: AbortSignal): readonly D[] | Promise<readonly D[]>;
  /**
   * Runs before every start and restart of a container, also if a device is unhealthy by then.
   * Throwing makes the container wait, and the kubelet tries again. A run never overlaps an earlier
   * one for the same device, even one that has passed its deadline.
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
  /** Why, if something is amiss. In any state, it also tells of a source that is failing. */
  readonly reason?: string;
}

/** Options for `serve`. */
export interface ServeOptions {
  /** Ends the serving. `serve` then removes its socket and resolves. */
  readonly signal?: AbortSignal;
  /** The directory that holds kubelet.sock. Defaults to /var/lib/kubelet/device-plugins. */
  readonly pluginDirectory?: string;
  /** How to reach the kubelet. */
  readonly transport?: Transport;
  /** Defaults to silence. */
  readonly logger?: Logger;
  /**
   * One deadline for every hook, or Infinity. By default `allocate` and `prefer` have 10 s, since no other
   * pod is admitted meanwhile, and `preStart` has 25 s of the kubelet's 30.
   */
  readonly hookTimeoutMs?: number;
  /** Is told each step, for probes. `waiting` always comes before the kubelet is called. */
  readonly onStatus?: (status: Status) => void;
  /** Is told each call about a container, and its error if it failed, for metrics. */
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
