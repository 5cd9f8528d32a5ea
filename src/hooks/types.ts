// What an author gives to `run`. These comments are the contract that the rest of src/hooks keeps.

import type { Device, DeviceNode, Grant } from "../core/device.ts";
import type { DiscoveredDevice, ResourceConfig } from "../discovery/types.ts";
import type { Plugin, Preference } from "../plugin/plugin.ts";

/**
 * A device as a hook gets it, which is as `watchDevices` gives it, with a way to each device file.
 */
export interface HostDevice extends DiscoveredDevice {
  /**
   * Its device files. To open one, use its `localPath`. Its `path` is the host's name for it, and
   * in a pod the host's /dev is at /host/dev.
   */
  readonly nodes: readonly (Required<DeviceNode> & { readonly localPath: string })[];
}

/** The names of the hooks. */
export type HookName = "health" | "release" | "prefer" | "allocate" | "preStart";

/**
 * A resource's hooks. Each is optional. Its last argument is a signal, which aborts at its deadline
 * and when the daemon stops. To pass the deadline counts as throwing, and a hook that throws or
 * hangs affects only its own device or container.
 *
 * Hooks run on the daemon's own thread, so one that blocks stalls every resource. If a hook leaves
 * work behind and a promise of that rejects, the daemon logs it and serves on. If a timer or a
 * listener throws, the daemon logs it, stops in good order and exits with 1.
 */
export interface ResourceHooks<D extends Device> {
  /**
   * Checks a device when it is found, and then every `healthEveryMs`. It has 10 s. Return nothing
   * if the device is well, or else the reason. A reason that it returns or throws makes the device
   * unhealthy until a check passes, and shows in the log, in `explain`, in a refusal and, with
   * `--events`, in an Event on the pod that has the device.
   *
   * - A device is not offered before its first answer.
   * - An unhealthy device is kept from new pods, and a pod that was given it just before waits. A
   *   pod that has started on it is not evicted, and its containers still restart.
   * - Two checks of one device never overlap in one process, even if the first has passed its
   *   deadline. None runs during the device's release, and one follows that.
   * - It also runs while a pod has the device, in an instance that stands by, and in a dry run of
   *   `explain`. So it must not disturb the device. For a check that does, throw from `release` or
   *   `preStart`.
   */
  health?(device: D, signal: AbortSignal): string | void | Promise<string | void>;
  /**
   * Makes a used device fit for the next pod, as by wiping it. It runs once the last pod that
   * started on the device has gone, which nodeplug works out from the kubelet's records. It has
   * 10 min. If it throws, the device is unhealthy, and it is tried again after about 5 s, and then
   * at longer pauses of up to 5 min. Two tries never overlap in one process.
   *
   * These hold through any crash, reboot or rolling update:
   *
   * - It never runs while a container has the device. That covers a container's restart, the time
   *   between an init container and the next, and a device with a `count`, which is released when
   *   the last of its pods has gone.
   * - No new pod starts on the device until it has resolved. The device stays on offer meanwhile,
   *   and a new pod is steered to one that is ready. A pod that does get it waits. After 20 s its
   *   start is refused with the reason, and the kubelet tries again.
   * - It runs at least once for a device on which a container was allowed to start, and only in the
   *   instance that serves. After a crash it runs again from the start, so it must be safe to
   *   repeat.
   * - It follows the hardware. A used device that is unplugged is released when it comes back, in
   *   whatever port, and the device may restart during its release.
   *
   * It has these limits:
   *
   * - A pod that is deleted by force counts as gone at once, although its container may run for
   *   some seconds more.
   * - A USB device with no serial of its own is known by its port. While a used one is away, any
   *   that looks like it and turns up in a new port counts as that one: it waits for the same pods
   *   to go, and is then released. A used one is missed if it is put in a port where a lookalike
   *   was, or if a lookalike is released in its port before it is back. So move such devices only
   *   once they have been released.
   * - A running container whose device is unplugged, and that nodeplug does not follow, can open
   *   whatever the kernel next gives the same numbers, even while that is being released.
   * - With `identity: "port"`, a used device may be put in the port of a running pod. That pod's
   *   containers do not restart before the release. With `follow` the pod has the device at once,
   *   and the release waits for the pod to end.
   * - If another resource shares the device and lacks this hook, or gives it by a path in `with`,
   *   its pods are not kept off the device during a release. A pod that asks for the device by both
   *   resources can wait for ever.
   * - A node remembers 1,000 used devices that are unplugged. Past that it forgets the oldest,
   *   which is not released if it comes back.
   * - A device that was used before the resource had this hook is released only if its pod is still
   *   on the node.
   * - When the daemon stops, the hook has 2 s to obey its signal. Pass the signal to any child
   *   process, or that may go on beside the next instance's release.
   */
  release?(device: D, signal: AbortSignal): unknown;
  /**
   * Returns the devices that suit a container, best first, before the kubelet chooses them. It has
   * 10 s. It is only advice: if it throws, the kubelet chooses. Under DRA the scheduler chooses,
   * and it is not asked.
   */
  prefer?(question: Preference<D>, signal: AbortSignal): readonly D[] | Promise<readonly D[]>;
  /**
   * Runs once for each container, with its devices in order of ID. What it returns is added to what
   * the container is given. It has 10 s. If it throws, or its result has an unknown key or cannot
   * be delivered, the pod fails for good.
   *
   * Under DRA it runs for each request of a claim when the claim is prepared, and a failure only
   * makes the pod wait.
   */
  allocate?(devices: readonly D[], signal: AbortSignal): Grant | void | Promise<Grant | void>;
  /**
   * Runs before every start and restart of a container. It has 25 s. If it throws, the container
   * waits and the kubelet tries again. A run never overlaps an earlier one for the same device,
   * even one that has passed its deadline.
   *
   * Under DRA it runs when the claim is prepared, and not when a container restarts.
   */
  preStart?(devices: readonly D[], signal: AbortSignal): unknown;
  /**
   * The interval between rounds of `health`. Defaults to 10 s. A device whose last check is still
   * running skips the round.
   */
  readonly healthEveryMs?: number;
  /**
   * Deadlines in place of the default ones, as in `{ release: 60_000 }`. The kubelet admits no
   * other pod on the node during `prefer` or `allocate`, and gives up on `preStart` after 30 s
   * whatever is set here.
   */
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

/**
 * A resource whose devices nodeplug finds on the host. It has any key of the config, and any hooks.
 */
export interface HostResource extends ResourceConfig, DeliveryConfig, ResourceHooks<HostDevice> {
  /** Where one container's shares go. */
  readonly sharing?: "spread" | "pack";
  /** It is only for an {@linkcode OwnResource}. */
  readonly devices?: undefined;
}

/**
 * A resource whose devices the program lists itself, for what sysfs does not show. Its hooks get
 * the objects of that list.
 */
export interface OwnResource<D extends Device = Device> extends DeliveryConfig, ResourceHooks<D> {
  /**
   * The devices, as `serve` takes them. Each is known by its ID alone, so an ID must always stand
   * for the same hardware. If a later list gives it another device file, its pod's next container
   * gets that one.
   *
   * A source that throws makes only its own resource unhealthy, and a function is then called
   * again. If the first list is invalid, as with a repeated ID, the error is logged and the
   * resource has no devices until the program restarts.
   */
  readonly devices: Plugin<D>["devices"];
}

/**
 * What `run` serves. It is the daemon's config, with hooks. A key or a hook that is misspelt is an
 * error at the start, in plain JavaScript too. Write IDs and modes as text, such as `"0403"`, since
 * `0x0403` is only the number 1027.
 */
export interface DaemonConfig<D extends Device = Device> {
  /** Goes before each resource's name that has no domain of its own. */
  readonly domain?: string;
  /**
   * The DRA driver's name. It defaults to the domain, so that the program can run beside nodeplug's
   * own driver.
   */
  readonly driver?: string;
  /**
   * The resources by their names. One may be an instance of a class, with its hooks as methods. Any
   * other member of that class must be `#private`.
   */
  readonly resources: Readonly<Record<string, HostResource | OwnResource<D>>>;
}
