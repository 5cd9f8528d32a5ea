// Turns the flags into what a daemon runs on: its config, the host, and the real file system,
// sockets and clock. Every command uses these, so a dry run sees what `serve` would.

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
import type { DaemonOptions } from "../frontends/environment.ts";
import { Host } from "../host/host.ts";
import { podResourcesSocketFor } from "../kube/pod_resources.ts";
import { checkPluginDirectory } from "../plugin/ownership.ts";
import type { CommandProgram, Values } from "./command.ts";
import { DEFAULT_FILES, GENERIC_FILES, isFile, readConfigText } from "./config_file.ts";
import {
  cdiDirectoryOf,
  type DAEMON_FLAGS,
  type HOST_FLAGS,
  NoConfigError,
  pluginDirectoryOf,
} from "./flags.ts";
import { parseLevel } from "./output.ts";
import { defaultRuntimeSocket, isOnCriO } from "./runtime.ts";

type DaemonFlags = Values<typeof DAEMON_FLAGS>;

/** Where the flags say that the config is. */
export interface ConfigSource {
  /** Undefined if it is all in flags, or in the program. */
  readonly path: string | undefined;
  /** Makes a config of the file's text and the flags. */
  load(text: string): Promise<Config>;
  /** The file's text now. */
  read(): string;
}

interface FindOptions {
  readonly program: CommandProgram | undefined;
  /** Whether to read the config for every node at once, without looking at this host. */
  readonly anyNode?: boolean;
  /**
   * Whether a default file that does not exist was in force before, so that a copy of it is kept.
   */
  readonly wasInForce?: (path: string) => boolean;
}

/**
 * Finds the config's file, if it has one.
 *
 * @throws {NoConfigError} If a file is needed, and there is none.
 */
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
    throw new NoConfigError('There is no config. Start with "nodeplug scan > config.yaml"');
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
        checkChartFile: (config) =>
          program?.chart?.check(text, { config, hasDomainFlag: domain !== undefined }),
        env: process.env,
        anyNode,
        onCriO: !anyNode && isOnCriO() && existsSync(cdiDirectoryOf(flags)),
      });
      if (devs !== undefined && !anyNode) refuseOtherFiles(config, hostOf(flags));
      await checkSettings(withSettings(flags, config));
      return config;
    },
  };
}

/** k8s-hostdev-plugin takes nothing but a device file. One that is absent is waited for. */
function refuseOtherFiles({ resources }: Config, { tree }: Host): void {
  for (
    const { pattern } of resources.flatMap(({ source }) => "paths" in source ? source.paths : [])
  ) {
    const found = tree.resolve(pattern);
    if (found === undefined || isNode(found.entry)) continue;
    throw new InputError(`--devs: Cannot use ${quote(pattern)}: it is not a device file`);
  }
}

/** The directory that stands for the host's root. */
export function hostRoot(flags: Values<typeof HOST_FLAGS>): string {
  const root = resolve(flags["host-root"] ?? process.env.NODEPLUG_HOST_ROOT ?? "/");
  if (statSync(root, { throwIfNoEntry: false })?.isDirectory()) return root;
  throw new InputError(`--host-root: ${quote(root)} is not a directory`);
}

/**
 * The host paths that this process cannot see, and so must not take for missing. A pod sees only
 * the host's /dev and /sys, unless the whole host is mounted. A systemd service may have its own
 * /tmp, and no view of home directories.
 */
function unseenUnder(root: string): RegExp | undefined {
  const { KUBERNETES_SERVICE_HOST: inPod, INVOCATION_ID: inUnit } = process.env;
  if (inPod && (root === "/" || !existsSync(`${root}/etc`))) return /^(?!\/(dev|sys)\/)/;
  return inUnit && root === "/" ? /^\/(tmp|var\/tmp|home|root|run\/user|proc)(\/|$)/ : undefined;
}

/** The host, for a command that reads it once. */
export function hostOf(flags: Values<typeof HOST_FLAGS>): Host {
  return new Host({ fs: createNodeFileSystem(), hostRoot: hostRoot(flags), clock: nodeClock });
}

/** The real file system, sockets and clock, at the places that the flags name. */
export function daemonOptions(flags: DaemonFlags, logger: Logger): DaemonOptions {
  const pluginDirectory = pluginDirectoryOf(flags), root = hostRoot(flags);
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
    // This directory and pod-resources are both in the kubelet's --root-dir. The plugin directory
    // is not moved by that flag.
    registryDirectory: resolve(
      flags["registry-directory"] || resolve(podResourcesSocket, "../../plugins_registry"),
    ),
    events: flags.events,
    nodeName: process.env.NODE_NAME,
    openApiServer: async () => {
      const { createApiServer } = await import("../adapters/node/api_server.ts");
      return createApiServer({ kubeconfig: flags.kubeconfig || undefined, env: process.env });
    },
    hostRoot: root,
    unseen: unseenUnder(root),
    cdiDirectory: cdiDirectoryOf(flags),
    // The kubelet and crictl write it as a URL.
    runtimeSocket: resolve(runtimeSocket.replace(/^unix:\/\//, "")),
    openKernel: async () => (await import("../follow/linux/open.ts")).openKernel(root),
  };
}

/** The flags, with the config's settings where none was given. */
export function withSettings<F extends DaemonFlags>(flags: F, { settings }: Config): F {
  return { ...settings, ...flags };
}

/**
 * Checks `listen`, `log-level` and `plugin-directory`, which a generic-device-plugin file can set.
 * They take effect only at a start, so a reload must refuse a value that would stop the next one.
 */
async function checkSettings(flags: DaemonFlags): Promise<void> {
  const { listen, "log-level": level } = flags;
  if (level !== undefined) parseLevel(level);
  checkPluginDirectory(pluginDirectoryOf(flags));
  if (listen) (await import("./probes.ts")).parseAddress(listen);
}
