// The constants and limits of the device plugin API, and the limits that the daemon sets itself.

/** The only version of the device plugin API. */
export const API_VERSION = "v1beta1";

/**
 * Where the kubelet looks for plugins: /var/lib/kubelet/device-plugins. The kubelet's `--root-dir`
 * does not move it.
 */
export const DEFAULT_PLUGIN_DIRECTORY = "/var/lib/kubelet/device-plugins";

/** The kubelet's socket in the plugin directory. */
export const KUBELET_SOCKET = "kubelet.sock";

/** The longest device ID, in bytes. */
export const MAX_ID_LENGTH = 63;

/** The largest message that the kubelet accepts, in bytes. A device list cannot be split. */
export const MAX_MESSAGE_BYTES = 4 * 1024 * 1024;

/**
 * The most device IDs that the daemon lists. It is about what fits in one message of 4 MiB, if each
 * ID has 40 characters.
 */
export const MAX_IDS = 76_000;

/** The most resources that the daemon serves. */
export const MAX_RESOURCES = 500;

/** The most pieces of hardware that the daemon's resources may match between them. */
export const MAX_HARDWARE = 10_000;

/** The longest path of a unix socket, in bytes. */
export const MAX_SOCKET_PATH = 107;

/**
 * The most bytes that one device takes in a ListAndWatch message. It counts the device as
 * unhealthy, since "Unhealthy" is the longer word and a list must still fit when devices fail.
 */
export function listedSize(idBytes: number, numaNodes: number): number {
  return idBytes + 15 + (numaNodes === 0 ? 0 : 3 + 5 * numaNodes);
}
