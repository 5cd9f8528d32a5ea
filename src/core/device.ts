// How an author describes a device, and what a container is given for it. These types are public.

/** A device file to create in a container. */
export interface DeviceNode {
  /** Its absolute path on the host. The runtime follows a link here at each container start. */
  readonly path: string;
  /** Where the container sees it. Defaults to `path`. */
  readonly containerPath?: string;
  /** Letters from `rwm`: read, write and mknod. Defaults to `rw`. */
  readonly permissions?: string;
}

/** A host file or directory to mount in a container. */
export interface Mount {
  /** Its absolute path on the host. */
  readonly path: string;
  /** Where the container sees it. Defaults to `path`. */
  readonly containerPath?: string;
  /** Defaults to false. A mount that several devices share is read-only if any of them says so. */
  readonly readOnly?: boolean;
}

/**
 * The value of an environment variable or an annotation. When a container gets several devices,
 * their values for each name are joined with commas, and that of the `allocate` hook comes last.
 *
 * - Text is kept once, however many devices have it: `"a"` and `"a"` give `a`.
 * - A list keeps its repeats: `["0"]` and `["0"]` give `0,0`. Use lists for two variables whose
 *   items must line up.
 * - `{ replace }` drops what came before it: `"a"` and `{ replace: "b" }` give `b`.
 */
export type GrantValue = string | readonly string[] | { readonly replace: string };

/**
 * What a container is given. A device file or a mount that several of its devices share is given
 * once. Two different host paths at one container path fail the pod, where the kubelet would have
 * dropped one in silence.
 */
export interface Grant {
  /** Device files. A string is a host path, delivered at the same path with `rw`. */
  readonly nodes?: readonly (string | DeviceNode)[];
  /** Host files and directories. */
  readonly mounts?: readonly Mount[];
  /** Environment variables. */
  readonly env?: Readonly<Record<string, GrantValue>>;
  /** Annotations for the container runtime. */
  readonly annotations?: Readonly<Record<string, GrantValue>>;
  /** CDI device names, as `vendor/class=device`. */
  readonly cdi?: readonly string[];
}

/** One unit that one container can hold. To share hardware, list it under several IDs. */
export interface Device extends Grant {
  /**
   * Unique within the resource, and at most 63 bytes. The kubelet stores it, so it must name the
   * same hardware after any restart. `deviceId` makes one from any text.
   */
  readonly id: string;
  /**
   * Defaults to true. An unhealthy device counts as capacity, but no new pod gets it. Keep a lost
   * device listed as unhealthy, so that its pod's status shows the loss.
   */
  readonly healthy?: boolean;
  /**
   * Why it is not healthy. It shows in the error of a refused Allocate, and in the log, which has a
   * line for each change of health or of reason.
   */
  readonly reason?: string;
  /**
   * The NUMA nodes that it is close to, for the kubelet's topology manager. The -1 of sysfs means
   * none. Give them for all of a resource's devices, or for none.
   */
  readonly numa?: readonly number[];
}

/** A {@linkcode Grant} with nothing left to defaults. */
export interface FullGrant {
  /** Device files. */
  readonly nodes: readonly Required<DeviceNode>[];
  /** Host files and directories. */
  readonly mounts: readonly Required<Mount>[];
  /** Environment variables. */
  readonly env: Readonly<Record<string, string>>;
  /** Annotations for the container runtime. */
  readonly annotations: Readonly<Record<string, string>>;
  /** CDI device names. */
  readonly cdi: readonly string[];
}
