import { statSync } from "node:fs";
import process from "node:process";
// The daemon starts sooner if grpc-js is loaded before it changes V8's flags.
import "../adapters/node/grpc.ts";
import type { Config } from "../config/config.ts";
import type { Logger } from "../core/logger.ts";
import { onAbort } from "../core/waiting.ts";
import { isFile } from "./config_file.ts";
import { Daemon } from "../daemon/daemon.ts";
import { renderMetrics } from "../daemon/metrics.ts";
import { Reloader } from "./reloader.ts";
import type { Command } from "./command.ts";
import { keepHeapSmall } from "./heap.ts";
import { createLogger } from "./output.ts";
import { DAEMON_FLAGS, daemonOptions, readSetup, withSettings } from "./setup.ts";
import { VERSION } from "./version.ts";

export const serve: Command<typeof DAEMON_FLAGS> = {
  usage: "[serve] [FLAGS]",
  about: "Offers the config's devices to the kubelet, and follows edits of the file.",
  flags: DAEMON_FLAGS,
  async run({ flags: given, signal }) {
    keepHeapSmall();
    let reloader: Reloader | undefined;
    process.on("SIGHUP", () => reloader?.reload());
    const { config, file, load } = await readSetup(given);
    const flags = withSettings(given, config);
    const logger = createLogger(flags["log-level"]);
    const options = daemonOptions(flags, logger);
    const daemon = new Daemon(options);
    const probes = !flags.listen ? undefined : await (await import("./probes.ts"))
      .serveProbes(flags.listen, {
        dead: () => strandedIn(options.pluginDirectory),
        unready: () => daemon.unready(),
        metrics: () =>
          renderMetrics({
            version: VERSION,
            daemon,
            reloads: reloader?.counts ?? { ok: 0, failed: 0, current: true },
            memory: process.memoryUsage(),
          }),
      });

    const apply = (next: Config): Promise<void> => {
      for (const warning of next.warnings ?? []) logger.warn(warning);
      for (const { name, reason } of next.skipped ?? []) {
        logger.info("Not served on this node", { resource: name, reason });
      }
      if (next.settings && JSON.stringify(next.settings) !== JSON.stringify(config.settings)) {
        logger.warn("Changes to listen, log-level and plugin-directory need a restart");
      }
      return daemon.configure(next.resources, next.rules);
    };
    logger.info("Starting", {
      version: VERSION,
      config: file?.name,
      resources: config.resources.map(({ name }) => name).join(" "),
      patterns: config.rules?.list.length,
      listen: probes?.address,
    });
    await apply(config);
    if (file && isFile(file.name)) {
      const { name: path, text } = file;
      reloader = new Reloader({ ...options, path, text, apply: (text) => load(text).then(apply) });
    }
    void daemon.started(signal).then(() => tellSystemd(logger), () => {});

    const keepAlive = setInterval(() => {}, 2 ** 30); // A config may have no resources.
    await new Promise<void>((resolve) => onAbort(signal, resolve));
    clearInterval(keepAlive);
    await reloader?.close();
    await Promise.all([daemon.close(), probes?.close()]);
    logger.info("Stopped");
    return 0;
  },
};

/** A container's mount goes on showing a directory that was deleted. Only a restart mends that. */
function strandedIn(directory: string): string[] {
  try {
    return statSync(directory).nlink === 0 ? [`${directory} was replaced on the host`] : [];
  } catch {
    return [];
  }
}

/** Lets a kubelet that is ordered after this service start. Node has no datagram unix sockets. */
async function tellSystemd(logger: Logger): Promise<void> {
  if (!process.env.NOTIFY_SOCKET) return;
  const { execFile } = await import("node:child_process");
  execFile("systemd-notify", ["--ready"], (error) => {
    if (error) logger.warn("Cannot tell systemd that nodeplug is ready", { reason: error.message });
  });
}
