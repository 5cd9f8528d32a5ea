// `nodeplug serve`: the daemon's process. It loads the config and reloads it, serves the probes and
// the socket for `explain`, and stops at a signal. An absent device or kubelet is not an error: the
// daemon logs what it is waiting for. SIGHUP applies the config file at once.

import { statSync } from "node:fs";
import process from "node:process";
// The daemon starts sooner if these are loaded before it changes V8's flags. Node loads
// node:cluster at the first listen.
import "node:cluster";
import "../adapters/node/grpc.ts";
import { createNodeFileSystem } from "../adapters/node/file_system.ts";
import { type Config, warningsOf } from "../config/config.ts";
import { InputError, messageOf } from "../core/errors.ts";
import type { Logger } from "../core/logger.ts";
import { Timers } from "../core/timers.ts";
import { onAbort } from "../core/waiting.ts";
import { Daemon } from "../daemon/daemon.ts";
import { renderMetrics } from "../daemon/metrics.ts";
import type { Command } from "./command.ts";
import { isFile } from "./config_file.ts";
import { ExplainSocket } from "./explain_socket.ts";
import { DAEMON_FLAGS, pluginDirectoriesOf } from "./flags.ts";
import { keepHeapSmall } from "./heap.ts";
import { LastGood } from "./last_good.ts";
import { createLogger } from "./output.ts";
import { Reloader } from "./reloader.ts";
import { type ConfigSource, daemonOptions, findConfig, withSettings } from "./setup.ts";
import { logStrayErrors } from "./stray_errors.ts";
import { VERSION } from "./version.ts";

/** The config that the daemon starts on. */
interface First {
  readonly config: Config;
  readonly text: string;
  /** The file's text and what is wrong with it, if `config` is the last good one. */
  readonly broken?: { readonly text: string | undefined; readonly problem: string };
}

export const serve: Command<typeof DAEMON_FLAGS> = {
  usage: "[serve] [FLAGS]",
  about: "Offers the config's devices to the kubelet, and follows edits of the file.",
  examples: ["serve --config config.yaml --listen :8080"],
  flags: DAEMON_FLAGS,
  async run({ flags: given, signal: interrupted, program }) {
    keepHeapSmall();
    const fatal = new AbortController(), signal = AbortSignal.any([interrupted, fatal.signal]);
    let reloader: Reloader | undefined;
    process.on("SIGHUP", () => reloader?.reload());
    const keptOf = (path: string): string | undefined =>
      pluginDirectoriesOf(given)
        .map((pluginDirectory) =>
          new LastGood(path, { fs: createNodeFileSystem(), pluginDirectory }).read()
        )
        .find((text) => text !== undefined);
    const source = findConfig(given, { program, wasInForce: (path) => keptOf(path) !== undefined });
    const first = await readFirst(source, keptOf), { broken } = first, { path } = source;
    const flags = withSettings(given, first.config), logger = createLogger(flags["log-level"]);
    const options = { ...daemonOptions(flags, logger), createHooks: program?.createHooks };
    if (program) logStrayErrors(logger, () => fatal.abort());
    const isWatched = path !== undefined && (broken !== undefined || isFile(path));
    const lastGood = isWatched ? new LastGood(path, options) : undefined;
    let inForce = first, isServing = false;

    const problem = (): string | undefined => reloader ? reloader.problem : broken?.problem;
    const socket = new ExplainSocket({ ...options, program }, () => {
      const { config } = inForce, reason = problem();
      const stays = reason ? [`The last good config serves, as ${reason}`] : [];
      const warnings = [...stays, ...config.warnings ?? []];
      return daemon.explain({
        config: { ...config, warnings },
        daemon: { version: VERSION, config: path },
      });
    });
    // The last good config and explain's socket are in the plugin directory, which a kubelet may
    // make or replace at any time.
    const keepFiles = (): void => {
      if (!isServing) return;
      lastGood?.save(inForce.text, logger);
      socket.open().catch((error) =>
        logger.debug("Cannot serve explain", { reason: messageOf(error) })
      );
    };
    // At a kubelet's restart every resource changes its status several times, so those changes are
    // gathered into one look at the files.
    const timers = new Timers(options.clock);
    const onStatus = (): void => void (timers.has("files") || timers.set("files", 100, keepFiles));
    const daemon: Daemon = new Daemon({ ...options, onStatus });
    const probes = !flags.listen ? undefined : await (await import("./probes.ts"))
      .serveProbes(flags.listen, {
        dead: () => strandedIn(options.pluginDirectory),
        unready: () => daemon.unready(),
        metrics: () => {
          const reloads = { ok: 0, failed: 0, ...reloader?.counts, current: !problem() };
          return renderMetrics({
            version: VERSION,
            daemon,
            reloads,
            memory: process.memoryUsage(),
          });
        },
      });

    const apply = async (config: Config, text: string): Promise<void> => {
      logConfig(logger, config, first.config);
      await daemon.configure(config.resources, config.rules);
      inForce = { config, text };
      keepFiles();
    };
    logger.info("Starting", {
      version: VERSION,
      config: path,
      resources: first.config.resources.map(({ name }) => name).join(" "),
      patterns: first.config.rules?.list.length,
      listen: probes?.address,
    });
    if (broken) {
      logger.error("Cannot load the config, so the last good one serves", {
        path,
        reason: broken.problem,
      });
    }
    await apply(first.config, first.text);
    if (isWatched) {
      reloader = new Reloader({
        ...options,
        path,
        ...broken ?? { text: first.text, problem: undefined },
        apply: async (text) => apply(await source.load(text), text),
      });
    }
    daemon.started(signal).then(() => {
      isServing = !signal.aborted;
      keepFiles();
      return tellSystemd(logger);
    }, () => {});

    const keepAlive = setInterval(keepFiles, 60_000); // A config may have no resources.
    await new Promise<void>((resolve) => onAbort(signal, resolve));
    clearInterval(keepAlive);
    timers.close();
    isServing = false;
    await reloader?.close();
    await Promise.all([daemon.close(), probes?.close()]);
    socket.close();
    logger.info("Stopped");
    return fatal.signal.aborted ? 1 : 0;
  },
};

/** The file's config or, if the file is broken, the last one that was in force on this node. */
async function readFirst(
  source: ConfigSource,
  keptOf: (path: string) => string | undefined,
): Promise<First> {
  let text: string | undefined;
  try {
    return { text: text = source.read(), config: await source.load(text) };
  } catch (error) {
    const kept = error instanceof InputError && source.path ? keptOf(source.path) : undefined;
    const config = kept === undefined ? undefined : await source.load(kept).catch(() => undefined);
    if (kept === undefined || config === undefined) throw error;
    return { config, text: kept, broken: { text, problem: messageOf(error) } };
  }
}

function logConfig(logger: Logger, config: Config, first: Config): void {
  for (const warning of warningsOf(config)) logger.warn(warning);
  for (const { name, reason } of config.skipped ?? []) {
    logger.info("Not served on this node", { resource: name, reason });
  }
  if (config.settings && JSON.stringify(config.settings) !== JSON.stringify(first.settings)) {
    logger.warn("Changes to listen, log-level and plugin-directory need a restart");
  }
}

/**
 * The one reason for which /healthz fails. If the plugin directory is deleted and made again on the
 * host, the container's mount goes on showing the deleted one, and only a restart mends that.
 */
function strandedIn(directory: string): string[] {
  try {
    return statSync(directory).nlink === 0 ? [`${directory} was replaced on the host`] : [];
  } catch {
    return [];
  }
}

/**
 * Tells systemd that the service is ready, so that a kubelet which is ordered after it can start.
 * That takes a datagram unix socket, which Node lacks, so systemd-notify sends the message.
 */
async function tellSystemd(logger: Logger): Promise<void> {
  if (!process.env.NOTIFY_SOCKET) return;
  const { execFile } = await import("node:child_process");
  execFile("systemd-notify", ["--ready"], (error) => {
    if (error) logger.warn("Cannot tell systemd that nodeplug is ready", { reason: error.message });
  });
}
