// The flags that several commands share, and the places that they name.

import { resolve } from "node:path";
import process from "node:process";
import { InputError } from "../core/errors.ts";
import { DEFAULT_PLUGIN_DIRECTORY } from "../core/protocol.ts";
import { DEFAULT_CDI_DIRECTORY } from "../delivery/layout.ts";
import type { Flags, Values } from "./command.ts";

const PLACES = "Flags for where things are";
const OTHER_PLUGINS = "Flags of other plugins";

export const HOST_FLAGS = {
  "host-root": {
    value: "DIR",
    help: "Where the host's /dev and /sys are mounted (default /)",
    section: PLACES,
  },
} as const satisfies Flags;

/** Where nodeplug keeps its files, and meets the kubelet. */
export const PLACE_FLAGS = {
  "plugin-directory": {
    value: "DIR",
    help: `Holds kubelet.sock (default ${DEFAULT_PLUGIN_DIRECTORY})`,
    section: PLACES,
  },
  "pod-resources-socket": {
    value: "PATH",
    help: "Tells which pod holds what (default ../pod-resources/kubelet.sock from there)",
    section: PLACES,
  },
  "cdi-directory": {
    value: "DIR",
    help: `Where CDI specs go (default ${DEFAULT_CDI_DIRECTORY})`,
    section: PLACES,
  },
  "registry-directory": {
    value: "DIR",
    help: "For dra (default plugins_registry, beside pod-resources)",
    section: PLACES,
  },
} as const satisfies Flags;

/**
 * What serve shares with the commands that show what it would do, so that one command line does for
 * all.
 */
export const DAEMON_FLAGS = {
  config: {
    value: "FILE",
    help: "The config (default /etc/nodeplug/config.yaml, or ./config.yaml)",
  },
  domain: { value: "DOMAIN", help: "Replaces the config's domain" },
  events: { help: "Puts an Event on a pod when its device leaves, returns or is stale" },
  listen: { value: "ADDRESS", help: "Serves /healthz, /readyz and /metrics, such as :8080" },
  "log-level": { value: "LEVEL", help: "debug, info, warn, error or none (default info)" },
  ...HOST_FLAGS,
  ...PLACE_FLAGS,
  "runtime-socket": {
    value: "PATH",
    help: "For follow (default containerd's or CRI-O's)",
    section: PLACES,
  },
  kubeconfig: {
    value: "FILE",
    help: "How to reach the API server (default: the pod's service account)",
    section: PLACES,
  },
  device: {
    value: "SPEC",
    repeats: true,
    help: "A resource, as generic-device-plugin takes it",
    section: OTHER_PLUGINS,
  },
  devs: {
    value: "LIST",
    help: "Device files, as k8s-hostdev-plugin takes them",
    section: OTHER_PLUGINS,
  },
} as const satisfies Flags;

/** No flag names a config, and none of the default files exists. */
export class NoConfigError extends InputError {}

/** The kubelet's folder for device plugins, in which nodeplug keeps its files. */
export function pluginDirectoryOf(flags: Values<typeof PLACE_FLAGS>): string {
  const given = flags["plugin-directory"] || process.env.NODEPLUG_PLUGIN_DIRECTORY;
  return resolve(given || DEFAULT_PLUGIN_DIRECTORY);
}

/** Where CDI specs go. */
export function cdiDirectoryOf(flags: Values<typeof PLACE_FLAGS>): string {
  return resolve(flags["cdi-directory"] ?? DEFAULT_CDI_DIRECTORY);
}

/**
 * Where a daemon with these flags may have its files. With a config in generic-device-plugin's
 * format it also heeds the variable PLUGIN_DIRECTORY, and the format is not known yet.
 */
export function pluginDirectoriesOf(flags: Values<typeof PLACE_FLAGS>): string[] {
  const generic = flags["plugin-directory"] ? undefined : process.env.PLUGIN_DIRECTORY;
  return [...new Set([...generic ? [resolve(generic)] : [], pluginDirectoryOf(flags)])];
}
