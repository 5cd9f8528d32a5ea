// What an author gives to `run`.

import type { Device, DeviceNode, Grant } from "../core/device.ts";
import type { DiscoveredDevice, ResourceConfig } from "../discovery/types.ts";
import type { Plugin, Preference } from "../plugin/plugin.ts";

/** A device as a hook gets it, which is as `watchDevices` gives it, with a way to each device file. */
export interface HostDevice extends DiscoveredDevice {
  /** Its device files. `localPath` is where this process finds one, which in a pod is below /host. */
  readonly nodes: readonly (Required<DeviceNode> & { readonly localPath: string })[];
}

/** The names of the hooks. */
export type HookName = "health" | "release" | "prefer" | "allocate" | "preStart";

/** A resource's hooks. Each gets a signal that aborts at its deadline, and when the daemon stops. */
export interface ResourceHooks<D extends Device> {
  /**
   * Checks a device, at first and then at an interval, whether or not a pod has it. A reason that it
   * returns or throws keeps the device from new pods. The pod that has it is left alone.
   */
  health?(device: D, signal: AbortSignal): string | void | Promise<string | void>;
  /**
   * Runs once the last pod that started on a device has gone, and no container starts on the device until
   * it resolves. If it throws, the device is unhealthy and it is tried again. After a crash it runs again
   * from the start, so it must be safe to repeat.
   */
  release?(device: D, signal: AbortSignal): unknown;
  /** Picks devices for a container. It is advice, and is not asked under DRA. */
  prefer?(question: Preference<D>, signal: AbortSignal): readonly D[] | Promise<readonly D[]>;
  /** Runs once for each container, or each request of a claim. What it returns is added to the grant. */
  allocate?(devices: readonly D[], signal: AbortSignal): Grant | void | Promise<Grant | void>;
  /** Runs before every start of a container, or at a claim's prepare. Throwing makes the container wait. */
  preStart?(devices: readonly D[], signal: AbortSignal): unknown;
  /** How long after one check of a device's health the next begins. Defaults to 10 s. */
  readonly healthEveryMs?: number;
  /** Deadlines in place of the default ones. */
  readonly timeoutsMs?: { readonly [Hook in HookName]?: number };
}

/** The keys of the daemon's config that any resource may have, beyond those that select devices. */
export interface DeliveryConfig extends Pick<ResourceConfig, "with" | "mounts" | "env"> {
  /** Serves it through Dynamic Resource Allocation, and not as a device plugin. */
  readonly dra?: boolean;
  /** Carries a replug into running containers. */
  readonly follow?: boolean;
  /** Gives containers udev's names, links and data. */
  readonly udev?: boolean;
  /** True delivers through CDI alone, and false never does. */
  readonly cdi?: boolean;
  /** The device files' owner in the container, such as "1000:1000". */
  readonly owner?: string | number;
  /** The device files' mode in the container, such as "0660". */
  readonly mode?: string;
  /** Removes a pod whose device has been away for this long, such as "60s". */
  readonly evictAfter?: string;
  /** Serves it only on the nodes whose names match. */
  readonly onNodes?: string | readonly string[];
}

/** A resource whose devices nodeplug finds on the host. It has any key of the config, and any hooks. */
export interface HostResource extends ResourceConfig, DeliveryConfig, ResourceHooks<HostDevice> {
  /** Where one container's shares go. */
  readonly sharing?: "spread" | "pack";
  /** It is only for an {@linkcode OwnResource}. */
  readonly devices?: undefined;
}

/** A resource whose devices the program lists itself. Its hooks get the objects of that list. */
export interface OwnResource<D extends Device = Device> extends DeliveryConfig, ResourceHooks<D> {
  /** The devices, as `serve` takes them. Each is known by its ID. */
  readonly devices: Plugin<D>["devices"];
}

/** What `run` serves. It is the daemon's config, with hooks. */
export interface DaemonConfig<D extends Device = Device> {
  /** Goes before each resource's name that has no domain of its own. */
  readonly domain?: string;
  /** The DRA driver's name. Defaults to the domain. */
  readonly driver?: string;
  /** The resources by their names. */
  readonly resources: Readonly<Record<string, HostResource | OwnResource<D>>>;
}
