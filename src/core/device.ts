/** A device node to create in a container. */
export interface DeviceNode {
  /** Where it is on the host. The runtime follows a link here at each container start. */
  readonly path: string;
  /** Where the container sees it. Defaults to `path`. */
  readonly containerPath?: string;
  /** Letters from `rwm`: read, write and mknod. Defaults to `rw`. */
  readonly permissions?: string;
}

/** A host file or directory to mount in a container. */
export interface Mount {
  /** Where it is on the host. */
  readonly path: string;
  /** Where the container sees it. Defaults to `path`. */
  readonly containerPath?: string;
  /** Defaults to false. */
  readonly readOnly?: boolean;
}

/**
 * A variable's or an annotation's value. Those of one container's devices are joined by commas:
 *
 * - Text is joined once, however many devices have it.
 * - A list is joined whole, with any repeats, so that two variables stay aligned.
 * - `{ replace }` drops what came before it, as for a hook that has the last word.
 */
export type GrantValue = string | readonly string[] | { readonly replace: string };

/** What a container is given. */
export interface Grant {
  /** Device nodes. A string is a host path, delivered at the same path with `rw`. */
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
   * same hardware after any restart.
   */
  readonly id: string;
  /** Defaults to true. An unhealthy device counts as capacity, but no new pod gets it. */
  readonly healthy?: boolean;
  /** Why it is not healthy. It shows in the log, and in the error of an Allocate. */
  readonly reason?: string;
  /** The NUMA nodes that it is close to, for the kubelet's topology manager. Sysfs's -1 means none. */
  readonly numa?: readonly number[];
}

/** A {@linkcode Grant} with nothing left to defaults. */
export interface FullGrant {
  /** Device nodes, one for each container path. */
  readonly nodes: readonly Required<DeviceNode>[];
  /** Mounts, one for each container path. */
  readonly mounts: readonly Required<Mount>[];
  /** Environment variables. */
  readonly env: Readonly<Record<string, string>>;
  /** Annotations for the container runtime. */
  readonly annotations: Readonly<Record<string, string>>;
  /** CDI device names. */
  readonly cdi: readonly string[];
}
