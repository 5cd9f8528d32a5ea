import { existsSync, statSync } from "node:fs";
import { resolve } from "node:path";
import process from "node:process";
import { nodeClock } from "../adapters/node/clock.ts";
import { createNodeFileSystem } from "../adapters/node/file_system.ts";
import { createNodeTransport } from "../adapters/node/transport.ts";
import type { Config } from "../config/config.ts";
import { loadAnyConfig } from "../config/load.ts";
import { InputError, quote } from "../core/errors.ts";
import { isNode } from "../core/file_system.ts";
import type { Logger } from "../core/logger.ts";
import { DEFAULT_PLUGIN_DIRECTORY } from "../core/protocol.ts";
import { DEFAULT_CDI_DIRECTORY } from "../delivery/layout.ts";
import type { DaemonOptions } from "../frontends/environment.ts";
import { Host } from "../host/host.ts";
import { podResourcesSocketFor } from "../kube/pod_resources.ts";
import { checkPluginDirectory } from "../plugin/ownership.ts";
import type { CommandProgram, Flags, Values } from "./command.ts";
import { DEFAULT_FILES, GENERIC_FILES, isFile, readConfigText } from "./config_file.ts";
import { parseLevel } from "./output.ts";
import { defaultRuntimeSocket, isOnCriO } from "./runtime.ts";

export const HOST_FLAGS = {
  "host-root": { value: "DIR", help: "Where the host's /dev and /sys are mounted (default /)" },
} as const satisfies Flags;

/** Where nodeplug keeps its files, and meets the kubelet. */
export const PLACE_FLAGS = {
  "plugin-directory": {
    value: "DIR",
    help: `Holds kubelet.sock (default ${DEFAULT_PLUGIN_DIRECTORY})`,
  },
  "pod-resources-socket": {
    value: "PATH",
    help: "(default ../pod-resources/kubelet.sock from there)",
  },
  "cdi-directory": { value: "DIR", help: `Where CDI specs go (default ${DEFAULT_CDI_DIRECTORY})` },
  "registry-directory": {
    value: "DIR",
    help: "For dra (default plugins_registry, beside pod-resources)",
  },
} as const satisfies Flags;

/** What serve, explain and validate share, so that one command line does for all. */
export const DAEMON_FLAGS = {
  config: { value: "FILE", help: "The config (default /etc/nodeplug/config.yaml, ./config.yaml)" },
  device: { value: "SPEC", repeats: true, help: "A resource as generic-device-plugin takes it" },
  devs: { value: "LIST", help: "Nodes as k8s-hostdev-plugin takes them: /dev/fuse:rwm,..." },
  domain: { value: "DOMAIN", help: "Replaces the config's domain" },
  ...PLACE_FLAGS,
  ...HOST_FLAGS,
  "runtime-socket": { value: "PATH", help: "For follow (default containerd's or CRI-O's)" },
  kubeconfig: {
    value: "FILE",
    help: "How to reach the API server (default: the pod's service account)",
  },
  events: { help: "Puts an Event on a pod when its device leaves, returns or is stale" },
  listen: { value: "ADDRESS", help: "Serves /healthz, /readyz and /metrics, such as :8080" },
  "log-level": { value: "LEVEL", help: "debug, info, warn, error or none (default info)" },
} as const satisfies Flags;

type DaemonFlags = Values<typeof DAEMON_FLAGS>;

/** Where the flags say that the config is. */
export interface ConfigSource {
  /** Undefined if it is all in flags, or in the program. */
  readonly path: string | undefined;
  /** Reads text of the file against the flags. */
  load(text: string): Promise<Config>;
  /** The file's text now. */
  read(): string;
}

interface FindOptions {
  readonly program: CommandProgram | undefined;
  /** Reads it for every node at once, and does not look at the host. */
  readonly anyNode?: boolean;
  /** Whether a default file that is gone was the config before. */
  readonly wasInForce?: (path: string) => boolean;
}

export function findConfig(flags: DaemonFlags, options: FindOptions): ConfigSource {
  const { program, anyNode = false, wasInForce = () => false } = options;
  const { device: devices, devs, domain } = flags;
  // On a host that has both a program and nodeplug, the default files are nodeplug's.
  const takesDefault = program === undefined && devs === undefined;
  const candidates = !takesDefault ? [] : devices ? GENERIC_FILES : DEFAULT_FILES;
  const needsFile = takesDefault && devices === undefined;
  const path = flags.config || program?.chart?.path ||
    (candidates.find(isFile) ?? (needsFile ? candidates.find(wasInForce) : undefined));
  if (path === undefined && needsFile) {
    throw new InputError('There is no config. Start with "nodeplug scan > config.yaml"');
  }
  return {
    path,
    read: () => path === undefined ? "" : readConfigText(path),
    async load(text) {
      const file = path === undefined ? undefined : { name: path, text };
      const config = await loadAnyConfig({
        file,
        program: program?.config,
        devices,
        devs,
        domain,
        env: process.env,
        anyNode,
        onCriO: !anyNode && isOnCriO() && existsSync(cdiDirectoryOf(flags)),
      });
      if (devs !== undefined && !anyNode) refuseOtherFiles(config, hostOf(flags));
      if (program?.chart && path === program.chart.path) {
        program.chart.check(text, { config, hasDomainFlag: domain !== undefined });
      }
      await checkSettings(withSettings(flags, config));
      return config;
    },
  };
}

/** k8s-hostdev-plugin takes nothing but a device node. One that is absent is waited for. */
function refuseOtherFiles({ resources }: Config, { tree }: Host): void {
  for (
    const { pattern } of resources.flatMap(({ source }) => "paths" in source ? source.paths : [])
  ) {
    const found = tree.resolve(pattern);
    if (found === undefined || isNode(found.entry)) continue;
    throw new InputError(`--devs: Cannot use ${quote(pattern)}: it is not a device node`);
  }
}

/** The directory that stands for the host's root. */
export function hostRoot(flags: Values<typeof HOST_FLAGS>): string {
  const root = resolve(flags["host-root"] ?? process.env.NODEPLUG_HOST_ROOT ?? "/");
  if (statSync(root, { throwIfNoEntry: false })?.isDirectory()) return root;
  throw new InputError(`--host-root: ${quote(root)} is not a directory`);
}

/** A pod has its own files unless the whole host is mounted, and a service may have its own /tmp. */
function unseenUnder(root: string): RegExp | undefined {
  const { KUBERNETES_SERVICE_HOST: inPod, INVOCATION_ID: inUnit } = process.env;
  if (inPod && (root === "/" || !existsSync(`${root}/etc`))) return /^(?!\/(dev|sys)\/)/;
  return inUnit && root === "/" ? /^\/(tmp|var\/tmp|home|root|run\/user|proc)(\/|$)/ : undefined;
}

/** The host, for one look. */
export function hostOf(flags: Values<typeof HOST_FLAGS>): Host {
  return new Host({ fs: createNodeFileSystem(), hostRoot: hostRoot(flags), clock: nodeClock });
}

function pluginDirectoryOf(flags: Values<typeof PLACE_FLAGS>): string {
  const given = flags["plugin-directory"] || process.env.NODEPLUG_PLUGIN_DIRECTORY;
  return resolve(given || DEFAULT_PLUGIN_DIRECTORY);
}

function cdiDirectoryOf(flags: Values<typeof PLACE_FLAGS>): string {
  return resolve(flags["cdi-directory"] ?? DEFAULT_CDI_DIRECTORY);
}

/** Where a daemon with these flags may have its files. One format also heeds PLUGIN_DIRECTORY. */
export function pluginDirectoriesOf(flags: Values<typeof PLACE_FLAGS>): string[] {
  const generic = flags["plugin-directory"] ? undefined : process.env.PLUGIN_DIRECTORY;
  return [...new Set([...generic ? [resolve(generic)] : [], pluginDirectoryOf(flags)])];
}

/** The real ports, at the places that the flags name. */
export function daemonOptions(flags: DaemonFlags, logger: Logger): DaemonOptions {
  const pluginDirectory = pluginDirectoryOf(flags);
  const podResourcesSocket = resolve(
    flags["pod-resources-socket"] ?? podResourcesSocketFor(pluginDirectory),
  );
  const runtimeSocket = flags["runtime-socket"] || process.env.NODEPLUG_RUNTIME_SOCKET ||
    defaultRuntimeSocket();
  return {
    fs: createNodeFileSystem(logger),
    transport: createNodeTransport(logger),
    clock: nodeClock,
    logger,
    pluginDirectory,
    podResourcesSocket,
    // Both follow the kubelet's --root-dir.
    registryDirectory: resolve(
      flags["registry-directory"] || resolve(podResourcesSocket, "../../plugins_registry"),
    ),
    events: flags.events,
    nodeName: process.env.NODE_NAME,
    openApiServer: async () => {
      const { createApiServer } = await import("../adapters/node/api_server.ts");
      return createApiServer({ kubeconfig: flags.kubeconfig || undefined, env: process.env });
    },
    hostRoot: hostRoot(flags),
    unseen: unseenUnder(hostRoot(flags)),
    cdiDirectory: cdiDirectoryOf(flags),
    // The kubelet and crictl write it as a URL.
    runtimeSocket: resolve(runtimeSocket.replace(/^unix:\/\//, "")),
    openKernel: async () => (await import("../follow/linux/open.ts")).openKernel(hostRoot(flags)),
  };
}

/** The flags, with the config's settings where none was given. */
export function withSettings<F extends DaemonFlags>(flags: F, { settings }: Config): F {
  return { ...settings, ...flags };
}

/** These are read only at a start, so a reload must refuse what would stop the next one. */
async function checkSettings(flags: DaemonFlags): Promise<void> {
  const { listen, "log-level": level } = flags;
  if (level !== undefined) parseLevel(level);
  checkPluginDirectory(pluginDirectoryOf(flags));
  if (listen) (await import("./probes.ts")).parseAddress(listen);
}
