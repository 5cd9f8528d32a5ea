// What a test gives to `startNode`, and the handles that it gets back.

import type { ManualClock } from "../adapters/memory/clock.ts";
import type { MemoryHost } from "../adapters/memory/host.ts";
import type { Device, Mount } from "../core/device.ts";
import type { LogFields } from "../core/logger.ts";
import type { DaemonConfig } from "../hooks/types.ts";
import type { Kubelet } from "../kubelet/kubelet.ts";
import type { InitContainer, Limits } from "../kubelet/pod_spec.ts";

/** Options for `startNode`. */
export interface NodeOptions {
  /** The host's files. Defaults to an empty host. */
  readonly host?: MemoryHost;
  /** As the flag `--domain`. */
  readonly domain?: string;
  /** As the flag `--events`, but it defaults to true. */
  readonly events?: boolean;
  /** Whether the host has a CDI directory. Defaults to true. */
  readonly cdi?: boolean;
  /**
   * A hook may await real I/O, so the clock stands still while one runs, lest it miss its deadline.
   * After this much real time the call counts as hung, and the clock goes on. Defaults to 2000.
   * Make it 0 if the test itself holds its hooks up, or they wait on the node's clock.
   */
  readonly realWaitMs?: number;
}

/** A made-up USB device. */
export interface UsbOptions {
  /** Four hex digits, such as "0403". */
  readonly vendor: string;
  /** Four hex digits. */
  readonly product: string;
  /** Without one, it cannot be told from another of its model. */
  readonly serial?: string;
  /** Its product string. */
  readonly name?: string;
  /**
   * How many serial ports it has, each a /dev/ttyUSB with the lowest free number. Defaults to 1.
   */
  readonly ttys?: number;
  /** Such as "2". Defaults to the first that is free. */
  readonly port?: string;
}

/** A made-up PCI function. */
export interface PciOptions {
  /** Four hex digits, such as "1b36". */
  readonly vendor: string;
  /** Four hex digits. */
  readonly device: string;
  /** Six hex digits. Defaults to an accelerator's, "120000". */
  readonly class?: string;
  /** With "vfio-pci" it has an IOMMU group of its own, and that group's device file. */
  readonly driver?: string;
  /**
   * The device files that its driver makes. `{n}` is the lowest free number, as in
   * "/dev/accel/accel{n}".
   */
  readonly files?: readonly string[];
  /** Its NUMA node, if it has one. */
  readonly numa?: number;
  /** Such as "0000:03:00.0". Defaults to the first that is free. */
  readonly address?: string;
}

/** One made-up device. It stays the same object through every replug and reboot. */
export interface Hardware {
  /** The USB port or the PCI address that it is in, or was last in. */
  readonly place: string;
  /** Whether it is plugged in. */
  readonly isPlugged: boolean;
  /** Its device files on the host now. */
  readonly files: readonly string[];
  /** Plugs it in again, by default where it was. Its device files get the lowest free numbers. */
  plug(place?: string): void;
  /** Pulls it out. */
  unplug(): void;
}

/** Options for admitting a pod to a node. */
export interface PodOptions {
  /** Defaults to "pod-1", "pod-2" and so on. */
  readonly name?: string;
  /**
   * They start in this order. A plain one ends after `runsMs` on the node's clock, by default at
   * once.
   */
  readonly initContainers?: readonly (InitContainer & { readonly runsMs?: number })[];
  /**
   * For resources that have `dra`: the name of a ResourceClaim that outlives the pod. Pods that
   * name it at the same time share its devices. By default a pod has a claim of its own, as from a
   * template.
   */
  readonly claim?: string;
}

/**
 * A container, with what a runtime would have put in it when it started: links are followed, and
 * CDI specs applied.
 */
export interface PodContainer {
  /** Its name. The main one is "main". */
  readonly name: string;
  /** For each of its device files, the host's file that it was made from, after all links. */
  readonly devices: Readonly<Record<string, string>>;
  /** The made-up hardware that those files opened when it started. */
  readonly hardware: readonly Hardware[];
  /** Its environment variables. */
  readonly env: Readonly<Record<string, string>>;
  /** The host's files and directories that it has. */
  readonly mounts: readonly Required<Mount>[];
}

/**
 * A pod on the test node. Its kubelet tries a refused start again by itself after 10 s, or after a
 * minute if a claim could not be prepared.
 */
export interface NodePod {
  /** Its name, in the namespace "default". */
  readonly name: string;
  /** Its main container, while that is running. */
  readonly main: PodContainer | undefined;
  /** All its containers that are running. */
  readonly containers: readonly PodContainer[];
  /** Every container that it has started, in order, whether or not that still runs. */
  readonly started: readonly PodContainer[];
  /** Why the last attempt to start a container failed, until one succeeds. */
  readonly waiting: string | undefined;
  /** The kubelet's message, if a reboot or a restart of the kubelet has failed the pod. */
  readonly failure: string | undefined;
  /** Whether it has left the node. A pod with a claim stays until that has been unprepared. */
  readonly isGone: boolean;
  /** Ends its main container. Resolves once that has started again, or has been refused. */
  restart(): Promise<void>;
  /**
   * Ends its containers and deletes it. A device plugin is not told, and takes some seconds to
   * notice.
   */
  end(): Promise<void>;
}

/** One run of the program. */
export interface PluginInstance {
  /** It is "unready" whenever its readiness probe would fail. */
  readonly state: "unready" | "serving" | "standby" | "ended";
  /**
   * Kills it at this very moment. Its sockets and files stay, and nothing that it still does
   * reaches the node. A test cannot kill a function, so a hook that is running has its signal
   * aborted, and its result is ignored. The program's own variables survive: to lose them, give
   * `startPlugin` a config that has been made anew.
   */
  crash(): void;
  /** Stops it as SIGTERM does. */
  stop(): Promise<void>;
}

/** A device in a ResourceSlice. */
export interface PublishedDevice {
  /** The full name of its resource. */
  readonly resource: string;
  /** Its hardware's ID. */
  readonly id: string;
  /** What a claim's selector can read of it. */
  readonly attributes: Readonly<Record<string, string | number | undefined>>;
}

/** One line of the plugin's log. */
export interface LogLine {
  /** Its level. */
  readonly level: "debug" | "info" | "warn" | "error";
  /** Its message. */
  readonly message: string;
  /** Its values, such as `resource` and `reason`. */
  readonly fields: LogFields;
}

/** An Event that the plugin has posted. */
export interface NodeEvent {
  /** Its type. */
  readonly type: "Normal" | "Warning";
  /** Its short reason. */
  readonly reason: string;
  /** Its text. */
  readonly message: string;
  /** What it is on, such as "Pod/pod-1". */
  readonly object: string;
}

/** What `explain` shows of one resource. */
export interface ResourceExplanation {
  /** Its hardware. `reason` says why it is unhealthy, and `condition` what its hooks say of it. */
  readonly devices: readonly {
    readonly ids: readonly string[];
    readonly health: "Healthy" | "Unhealthy";
    readonly reason: string | undefined;
    readonly condition: string | undefined;
    readonly holders: readonly { readonly pod: string }[];
  }[];
  /** What it nearly selects, or lacks, and why. */
  readonly misses: readonly { readonly subject: string; readonly reason: string }[];
}

/**
 * A Kubernetes node that runs a program. It has a host, a kubelet, a container runtime, an API
 * server and a scheduler, all in memory and on one manual clock. Time passes only while the test
 * awaits a method of the node, of its clock or of a pod. A resource is named as in the config, with
 * or without its domain.
 *
 * It has no kernel and no udev. With `follow`, no running container is changed, and with `udev`, a
 * device has only the records that the test puts on the host. The scheduler takes a claim's devices
 * by resource or by ID, and runs no CEL. No pod is deleted by force.
 */
export interface TestNode extends AsyncDisposable {
  /**
   * The host's files, for what `plugUsb` and `plugPci` do not make, such as the device files that a
   * program's own `devices` name.
   */
  readonly host: MemoryHost;
  /** The node's clock. `await node.clock.advance(ms)` lets time pass. */
  readonly clock: ManualClock;
  /**
   * The kubelet's device manager, for its view of a resource and for calls that it would not make.
   */
  readonly kubelet: Kubelet;
  /** The oldest instance of the program that is running, or else the last one that ran. */
  readonly plugin: PluginInstance;
  /** The pods that have not gone. */
  readonly pods: readonly NodePod[];
  /** What all instances have logged. */
  readonly log: readonly LogLine[];
  /** The Events that they have posted. */
  readonly events: readonly NodeEvent[];

  /** Plugs in a new USB device. The plugin notices once time passes. */
  plugUsb(device: UsbOptions): Hardware;
  /** Plugs in a new PCI function. */
  plugPci(device: PciOptions): Hardware;

  /**
   * Schedules a pod whose main container asks for `limits`, with a claim for the resources that
   * have `dra`. It waits up to 30 s for enough devices to be free, and resolves once a container
   * runs or has been refused.
   *
   * @throws If the pod cannot be scheduled, or the kubelet fails it.
   */
  admit(limits: Limits, options?: PodOptions): Promise<NodePod>;
  /**
   * The IDs of a resource that a new pod could get now, through the device plugin or through DRA.
   */
  free(resource: string): string[];
  /** The devices in the node's ResourceSlices, whether or not a claim has them. */
  published(): PublishedDevice[];
  /** What `explain` would show of a resource. It rejects if the program is not running. */
  explain(resource: string): Promise<ResourceExplanation>;

  /**
   * Lets time pass until `condition` gives a truthy value, and returns that.
   *
   * @throws With the end of the log, if it has not after `withinMs` on the node's clock and then
   * `realWaitMs` of real time. `withinMs` defaults to two minutes.
   */
  until<T>(
    condition: () => T | Promise<T>,
    options?: { readonly withinMs?: number },
  ): Promise<Exclude<T, false | undefined>>;

  /**
   * Starts the program again, by default with the last config. Beside a running instance it stands
   * by. An async iterable can be read only once, so give `devices` as a function if the program is
   * to start twice.
   */
  startPlugin<D extends Device>(config?: DaemonConfig<D>): Promise<PluginInstance>;
  /**
   * Restarts the kubelet. Containers keep running. A pod that is waiting is admitted again, and
   * fails if its device is unhealthy.
   */
  restartKubelet(): Promise<void>;
  /**
   * Cuts the power, and boots. Every instance crashes, and the hardware is found in the reverse
   * order, so that devices swap their numbers. The program starts before the kubelet, which admits
   * each pod again.
   *
   * @param whileOff Runs while the node is off, to move hardware.
   */
  reboot(whileOff?: () => void): Promise<void>;
  /** Stops the program and the kubelet. `await using` does so too. */
  stop(): Promise<void>;
}
