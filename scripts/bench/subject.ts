import { type ChildProcess, execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import * as fs from "node:fs";
import process from "node:process";
import { createNodeTransport } from "../../mod.ts";
import { unlessMissing } from "../../src/adapters/node/missing.ts";
import { Changes } from "../../src/core/changes.ts";
import { Kubelet } from "../../testing.ts";

/** How many devices, in how many resources. */
export interface Shape {
  readonly devices: number;
  readonly resources: number;
}

/** What /proc tells of a process. Memory is in MiB. */
export interface Usage {
  readonly cpuMs: number;
  readonly anonymous: number;
  readonly resident: number;
  readonly descriptors: number;
  readonly watches: number;
}

/** Variables such as NODE_EXTRA_CA_CERTS would add to the time and memory that are measured. */
export const BARE_ENV = { PATH: process.env.PATH };

const WAIT_MS = 30_000;

/**
 * A plugin command, driven from outside: a kubelet, and a folder of device nodes to plug. Making
 * nodes needs root. They have a major number that no driver uses, and are never opened.
 */
export class Subject {
  readonly folder = fs.mkdtempSync("/dev/shm/np-");
  readonly kubelet: Kubelet;
  readonly names: readonly string[];
  readonly #changes = new Changes();
  /** Each resource's healthy devices. A view of the kubelet's would add sorting to the timings. */
  readonly #healthy = new Map<string, number>();
  readonly #shape: Shape;
  #child: ChildProcess | undefined;

  constructor(shape: Shape) {
    this.#shape = shape;
    this.names = Array.from({ length: shape.resources }, (_, i) => `bench.example/r${i}`);
    this.kubelet = new Kubelet({
      transport: createNodeTransport(),
      pluginDirectory: `${this.folder}/plugins`,
      podResourcesSocket: `${this.folder}/pod-resources/kubelet.sock`,
      onEvent: (event) => {
        if (event.type !== "listed") return;
        const healthy = event.devices.reduce((sum, { health }) => sum + +(health === "Healthy"), 0);
        this.#healthy.set(event.resource, healthy);
        this.#changes.notify();
      },
    });
    const paths = this.names.flatMap((_, r) =>
      Array.from({ length: this.each }, (_, i) => `${this.folder}/r${r}/d${i}`)
    );
    for (let r = 0; r < shape.resources; r++) fs.mkdirSync(`${this.folder}/r${r}`);
    const script = 'n=0; while read -r path; do mknod "$path" c 60 $((n += 1)); done';
    execFileSync("bash", ["-c", script], {
      input: [...paths, `${this.folder}/spare\n`].join("\n"),
    });
    this.writeConfigs();
  }

  /** Devices in each resource. */
  get each(): number {
    return this.#shape.devices / this.#shape.resources;
  }

  /** Writes the same resources in nodeplug's format and in generic-device-plugin's. */
  writeConfigs(extra = ""): void {
    const each = (line: (name: string, glob: string) => string): string =>
      this.names.map((_, r) => `  ${line(`r${r}`, `${this.folder}/r${r}/*`)}\n`).join("");
    const own = each((name, glob) => `${name}: { path: ${glob} }`);
    const generic = each((name, glob) =>
      `- { name: ${name}, groups: [{ paths: [{ path: ${glob} }] }] }`
    );
    fs.writeFileSync(
      `${this.folder}/own.yaml`,
      `domain: bench.example\nresources:\n${own}${extra}`,
    );
    fs.writeFileSync(`${this.folder}/generic.yaml`, `domain: bench.example\ndevices:\n${generic}`);
  }

  /** Starts a command. `{dir}`, `{config}` and `{generic}` in it stand for the paths here. */
  launch(command: readonly string[], stdout: "ignore" | "pipe" = "ignore"): ChildProcess {
    const [program = "", ...args] = command.map((word) =>
      word.replace("{dir}", this.kubelet.pluginDirectory)
        .replace("{config}", `${this.folder}/own.yaml`)
        .replace("{generic}", `${this.folder}/generic.yaml`)
    );
    this.#healthy.clear();
    return this.#child = spawn(program, args, {
      env: BARE_ENV,
      stdio: ["ignore", stdout, "inherit"],
    });
  }

  async restartKubelet(): Promise<void> {
    await this.kubelet.stop();
    this.#healthy.clear();
    await this.kubelet.start();
  }

  /** Plugs one more device into the first resource, or takes it away. */
  plug(present: boolean): void {
    if (present) fs.linkSync(`${this.folder}/spare`, `${this.folder}/r0/spare`);
    else fs.unlinkSync(`${this.folder}/r0/spare`);
  }

  /** Waits until every resource has listed its devices, and the first `extra` more. */
  listed(extra = 0): Promise<void> {
    const right = (name: string, r: number): boolean =>
      this.#healthy.get(name) === this.each + (r === 0 ? extra : 0);
    return this.#changes.until(() => this.names.every(right), AbortSignal.timeout(WAIT_MS));
  }

  usage(): Usage {
    const proc = `/proc/${this.#child?.pid}`;
    // A descriptor or a thread can go between being listed and being read.
    const read = (path: string): string =>
      unlessMissing(() => fs.readFileSync(`${proc}/${path}`, "utf8")) ?? "0";
    const mebibytes = (key: string): number =>
      Number(new RegExp(`${key}:\\s+(\\d+)`).exec(read("status"))?.[1]) / 1024;
    const threads = fs.readdirSync(`${proc}/task`), descriptors = fs.readdirSync(`${proc}/fd`);
    return {
      cpuMs: threads.reduce((sum, id) => sum + parseInt(read(`task/${id}/schedstat`)) / 1e6, 0),
      anonymous: mebibytes("RssAnon"),
      resident: mebibytes("VmRSS"),
      descriptors: descriptors.length,
      watches: descriptors.flatMap((fd) => read(`fdinfo/${fd}`).match(/^inotify/gm) ?? []).length,
    };
  }

  async stop(): Promise<void> {
    const child = this.#child;
    if (child?.exitCode === null && child.kill()) await once(child, "exit");
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.stop();
    await this.kubelet.stop();
    fs.rmSync(this.folder, { recursive: true });
  }
}
