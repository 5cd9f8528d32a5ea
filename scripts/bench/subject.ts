// The plugin that is being measured, with a test kubelet and a made-up host of its own. All three
// keep to one new folder under /dev/shm, which is removed with them.
import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import * as fs from "node:fs";
import process from "node:process";
import { createNodeTransport } from "../../mod.ts";
import { Changes } from "../../src/core/changes.ts";
import { stateDirectory } from "../../src/core/state_files.ts";
import { Kubelet, type Pod } from "../../testing.ts";
import { Host } from "./host.ts";
import type { Machine, Resource } from "./machine.ts";
import { bounded } from "./waiting.ts";

/** Variables such as NODE_EXTRA_CA_CERTS would add to the time and memory that are measured. */
export const BARE_ENV = { PATH: process.env.PATH };

/** What keeps nodeplug inside a subject's folder. */
export const DAEMON_FLAGS: readonly string[] =
  "--config {config} --plugin-directory {dir} --host-root {root} --cdi-directory {cdi}".split(" ");

const DOMAIN = "bench.example";
/** How long a command has to obey SIGTERM. */
const STOP_MS = 5000;

export function fullName({ name }: Resource): string {
  return `${DOMAIN}/${name}`;
}

/** A config in nodeplug's format. */
export function configOf(resources: readonly Resource[]): string {
  const lines = resources.map(({ name, config }) => `  ${name}: ${JSON.stringify(config)}\n`);
  return `domain: ${DOMAIN}\nresources:\n${lines.join("")}`;
}

/** A plugin command, driven from outside: a kubelet, and a made-up host to plug devices into. */
export class Subject {
  readonly folder = fs.mkdtempSync("/dev/shm/np-");
  readonly host = new Host(this.folder);
  /** What `{dir}` and the like stand for in a command. */
  readonly places = {
    dir: `${this.folder}/plugins`,
    cdi: `${this.folder}/cdi`,
    root: this.host.root,
    config: `${this.folder}/config/own.yaml`,
    generic: `${this.folder}/config/generic.yaml`,
  };
  /** The folder of the daemon's grants. */
  readonly ledger = `${stateDirectory(this.places.dir)}/ledger`;
  readonly kubelet: Kubelet;
  /** The pods that `admitPods` has admitted. */
  readonly pods: Pod[] = [];
  readonly #machine: Machine;
  readonly #changes = new Changes();
  /** Each resource's healthy devices. A view of the kubelet's would add sorting to the timings. */
  readonly #healthy = new Map<string, number>();
  #resources: readonly Resource[] = [];
  #child: ChildProcess | undefined;
  #ended: string | undefined;

  constructor(machine: Machine) {
    this.#machine = machine;
    this.kubelet = new Kubelet({
      transport: createNodeTransport(),
      pluginDirectory: this.places.dir,
      podResourcesSocket: `${this.folder}/pod-resources/kubelet.sock`,
      onEvent: (event) => {
        if (event.type !== "listed") return;
        const healthy = event.devices.reduce((sum, { health }) => sum + +(health === "Healthy"), 0);
        this.#healthy.set(event.resource, healthy);
        this.#changes.notify();
      },
    });
    try {
      for (const name of ["config", "cdi"]) fs.mkdirSync(`${this.folder}/${name}`);
      this.host.prepare([machine.fixed, ...machine.devices].flat())();
      this.configure(machine.resources);
    } catch (error) {
      fs.rmSync(this.folder, { recursive: true });
      throw error;
    }
  }

  get resources(): readonly Resource[] {
    return this.#resources;
  }

  /** Writes the resources in nodeplug's format, and their paths in generic-device-plugin's. */
  configure(resources: readonly Resource[]): void {
    this.#resources = resources;
    const groupOf = (path: string, count: number) => (
      { count, paths: [{ path: this.host.root + path }] }
    );
    const devices = resources.flatMap(({ name, config: { path, count = 1 } }) =>
      path ? { name, groups: [path].flat().map((one) => groupOf(one, count)) } : []
    );
    fs.writeFileSync(this.places.generic, JSON.stringify({ domain: DOMAIN, devices }));
    this.writeConfig(configOf(resources));
  }

  /** Replaces nodeplug's config in one step, so that it never reads half of one. */
  writeConfig(text: string): void {
    fs.writeFileSync(`${this.folder}/next.yaml`, text);
    fs.renameSync(`${this.folder}/next.yaml`, this.places.config);
  }

  /** Starts a command with its {@linkcode places} filled in. The caller must see that it ends. */
  spawn(command: readonly string[], stdout: "ignore" | "pipe"): ChildProcess {
    const places: Record<string, string> = this.places;
    const [program = "", ...args] = command
      .map((word) => word.replace(/\{(\w+)\}/g, (found, name) => places[name] ?? found));
    return spawn(program, args, { env: BARE_ENV, stdio: ["ignore", stdout, "inherit"] });
  }

  /** Starts the plugin. */
  launch(command: readonly string[], stdout: "ignore" | "pipe" = "ignore"): ChildProcess {
    const end = (how: string): void => {
      this.#ended = how;
      this.#changes.notify();
    };
    this.#healthy.clear();
    this.#ended = undefined;
    return this.#child = this.spawn(command, stdout)
      .on("error", ({ message }) => end(message))
      .on("exit", (code, signal) => end(signal ?? `exit code ${code}`));
  }

  /** The plugin's process ID. It throws if the plugin has ended. */
  readonly pid = (): number => {
    const pid = this.#child?.pid;
    if (this.#ended === undefined && pid !== undefined) return pid;
    throw new Error(`It is not running: ${this.#ended ?? "it did not start"}`);
  };

  async restartKubelet(): Promise<void> {
    await this.kubelet.stop();
    this.#healthy.clear();
    await this.kubelet.start();
  }

  /** The two halves of one replug of the machine's last device. Each waits for the new list. */
  prepareReplug(): Record<"unplug" | "plug", () => Promise<void>> {
    const entries = this.#machine.devices.at(-1) ?? [], plug = this.host.prepare(entries);
    return {
      unplug: () => (this.host.unplug(entries), this.listed(1)),
      plug: () => (plug(), this.listed()),
    };
  }

  /**
   * Waits until every resource has listed its devices, the last `missing` resources all but one.
   */
  listed(missing = 0): Promise<void> {
    const right = (resource: Resource, r: number, { length }: readonly Resource[]): boolean =>
      this.#healthy.get(fullName(resource)) === resource.ids - (r >= length - missing ? 1 : 0);
    const done = (): boolean => (this.pid(), this.#resources.every(right));
    return bounded("list its devices", (signal) => this.#changes.until(done, signal));
  }

  async stop(): Promise<void> {
    const child = this.#child;
    if (child?.pid === undefined || !child.kill()) return;
    const timer = setTimeout(() => child.kill("SIGKILL"), STOP_MS);
    await once(child, "exit");
    clearTimeout(timer);
  }

  /** Stops the plugin, and leaves the host as if no pod had ever had a device. */
  async forgetGrants(): Promise<void> {
    await this.stop();
    for (const pod of this.pods.splice(0)) pod.release();
    fs.rmSync(stateDirectory(this.places.dir), { recursive: true, force: true });
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.stop();
    await this.kubelet.stop();
    fs.rmSync(this.folder, { recursive: true });
  }
}
