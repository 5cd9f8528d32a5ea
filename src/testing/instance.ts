// One run of an author's program on the node: the daemon that `run` starts, in a process that can
// be killed.

import type { Config } from "../config/config.ts";
import { loadConfig } from "../config/load.ts";
import type { Device } from "../core/device.ts";
import { DEFAULT_PLUGIN_DIRECTORY } from "../core/protocol.ts";
import { Daemon } from "../daemon/daemon.ts";
import { type Explanation, explanationOf } from "../explain/explanation.ts";
import { checked, type Program, readProgram, type ResourceCode } from "../hooks/program.ts";
import { hooksFor } from "../hooks/program_hooks.ts";
import type { DaemonConfig } from "../hooks/types.ts";
import { podResourcesSocketFor } from "../kube/pod_resources.ts";
import { NODE } from "./api_server.ts";
import { REGISTRY } from "./drivers.ts";
import { PluginProcess, type Ports } from "./plugin_process.ts";
import { CDI_DIRECTORY } from "./runtime.ts";
import type { Time } from "./time.ts";
import type { PluginInstance } from "./types.ts";

/** Where the daemon meets the kubelet and the runtime. They are the defaults of a real node. */
export const PLACES = {
  hostRoot: "/",
  pluginDirectory: DEFAULT_PLUGIN_DIRECTORY,
  podResourcesSocket: podResourcesSocketFor(DEFAULT_PLUGIN_DIRECTORY),
  registryDirectory: REGISTRY,
  cdiDirectory: CDI_DIRECTORY,
  runtimeSocket: "/run/containerd/containerd.sock",
} as const;

/**
 * Waits for the modules that a daemon imports when it first needs them. A dynamic import takes real
 * time, even of a module that is loaded already, and the manual clock must not run on meanwhile.
 * These imports are asked for after the daemon's own, so they end after those.
 */
export function awaitImports(): Promise<unknown> {
  return Promise.all([
    import("../daemon/cluster_side.ts"),
    import("../follow/follower.ts"),
    import("../udev/database.ts"),
    import("../udev/folders.ts"),
  ]);
}

/** An author's config, read once for all the instances that run it, as one container image is. */
export interface Image {
  readonly program: Program;
  readonly config: Config;
}

/**
 * Reads an author's config.
 *
 * @throws {TypeError} If it is one that `run` would refuse.
 */
export function imageOf<D extends Device>(given: DaemonConfig<D>, domain?: string): Image {
  const program = readProgram(given);
  const inputs = { program: program.config, domain, env: { NODE_NAME: NODE } };
  return { program, config: checked("the config", () => loadConfig(inputs)) };
}

/** What an {@linkcode Instance} runs on. */
interface InstanceOptions {
  readonly ports: Ports;
  readonly time: Time;
  readonly events: boolean;
}

/** A daemon with a program's hooks. */
export class Instance implements PluginInstance {
  readonly #image: Image;
  readonly #time: Time;
  readonly #pluginProcess: PluginProcess;
  readonly #daemon: Daemon;
  #isConfigured = false;
  #closing: Promise<void> | undefined;
  #onDeath = (): void => {};
  readonly #death = new Promise<void>((resolve) => this.#onDeath = resolve);

  constructor(image: Image, { ports, time, events }: InstanceOptions) {
    this.#image = image;
    this.#time = time;
    this.#pluginProcess = new PluginProcess(ports);
    const { api, ...own } = this.#pluginProcess.ports, { config, code } = image.program;
    const watched = new Map([...code].map(([key, hooks]) => [key, this.#watch(hooks)]));
    this.#daemon = new Daemon({
      ...own,
      ...PLACES,
      events,
      nodeName: NODE,
      openApiServer: () => Promise.resolve(api),
      openKernel: () => Promise.reject(new Error("the test kit has no kernel to follow with")),
      createHooks: hooksFor({ config, code: watched }),
    });
  }

  get state(): PluginInstance["state"] {
    if (!this.#pluginProcess.isAlive) return "ended";
    if (!this.#isConfigured || this.#daemon.unready().length > 0) return "unready";
    const { resources } = this.#daemon;
    const isStandby = resources.length > 0 &&
      resources.every(({ plugin }) => plugin.status?.state === "standby");
    return isStandby ? "standby" : "serving";
  }

  /** Gives the daemon its config, and resolves once it has scanned the host. */
  async start(): Promise<void> {
    const configured = this.#daemon.configure(this.#image.config.resources);
    await Promise.race([configured, this.#death]);
    this.#isConfigured = true;
  }

  crash(): void {
    if (!this.#pluginProcess.isAlive) return;
    this.#pluginProcess.kill();
    this.#onDeath();
    // The ports have been cut, so closing the daemon changes nothing on the node. It only aborts
    // the signals of the author's code, which would otherwise outlive the test.
    queueMicrotask(() => void this.#close().catch(() => {}));
  }

  async stop(): Promise<void> {
    await this.#time.during(Promise.race([this.#close(), this.#death]));
    this.crash();
    await this.#time.clock.advance(0);
  }

  async explain(): Promise<Explanation> {
    await Promise.all([import("../explain/explainer.ts"), import("../explain/cluster.ts")]);
    const about = { config: this.#image.config, daemon: undefined };
    return await explanationOf(await this.#daemon.explain(about));
  }

  #close(): Promise<void> {
    return this.#closing ??= this.#daemon.close();
  }

  /**
   * The same hooks, which keep the clock still while they run, and which a dead process cannot
   * call.
   */
  #watch(code: ResourceCode): ResourceCode {
    const watched = (hook: (...args: unknown[]) => unknown) => (...args: unknown[]) =>
      this.#pluginProcess.call(() => {
        const result = Promise.resolve(hook(...args));
        const letGo = this.#pluginProcess.hold(this.#time.holdFor(result));
        return result.finally(letGo);
      });
    const hooks = Object.entries(code)
      .filter(([key, value]) => key !== "devices" && typeof value === "function");
    return { ...code, ...Object.fromEntries(hooks.map(([key, hook]) => [key, watched(hook)])) };
  }
}
