// Calls an author's hooks, each with the device as the author knows it and under its own deadline.

import type { Clock } from "../core/clock.ts";
import type { Device } from "../core/device.ts";
import { attempt, printable } from "../core/errors.ts";
import { asPrefix } from "../core/paths.ts";
import { withDeadline } from "../core/waiting.ts";
import { describe } from "../discovery/device.ts";
import type { Host } from "../host/host.ts";
import type { Hardware } from "../model/hardware.ts";
import { shareId } from "../model/ids.ts";
import type { ResourceSpec } from "../model/spec.ts";
import { CALL_TIMEOUTS_MS } from "../plugin/hook_rules.ts";
import type { Program, ResourceCode } from "./program.ts";
import type { HookName, HostDevice } from "./types.ts";

const TIMEOUTS_MS: Readonly<Record<HookName, number>> = {
  ...CALL_TIMEOUTS_MS,
  // Nothing of the kubelet's waits for these two.
  health: 10_000,
  release: 600_000,
};
/**
 * A reason goes into log lines, Events and pods' statuses, and a stack or a dump would swamp them.
 */
const MAX_REASON = 500;

/** One call of a hook. */
export interface Call<T> {
  /** It rejects at the deadline, even if the hook goes on. */
  readonly result: Promise<T>;
  /** It resolves once the hook has really ended, in whatever way. */
  readonly ended: Promise<void>;
}

/** Options for {@linkcode Calls}. */
interface CallsOptions {
  readonly program: Program;
  readonly host: Host;
  readonly hostRoot: string;
  readonly clock: Clock;
}

/** Looks up and runs a program's hooks. No method throws, whatever a hook does. */
export class Calls {
  readonly #options: CallsOptions;

  constructor(options: CallsOptions) {
    this.#options = options;
  }

  /** A resource's hooks and its source of devices. It is empty for a resource that has neither. */
  codeOf({ hooks }: ResourceSpec): ResourceCode {
    return (hooks && this.#options.program.code.get(hooks.key)) ?? {};
  }

  /**
   * Some hardware as a hook gets it. For `devices`, that is the very object which the program
   * listed.
   */
  deviceOf(spec: ResourceSpec, hardware: Hardware, id = shareId(spec, hardware)): Device {
    const { host, hostRoot } = this.#options;
    if (spec.source.kind === "devices") return host.listed.get(spec.source.list)?.get(id) ?? { id };
    const described = describe(spec, hardware);
    const nodes = described.nodes.map((node, i) => (
      // The path is taken with its links resolved. A link on the host may be absolute, and in a pod
      // it would then lead out of the directory where the host is mounted.
      { ...node, localPath: asPrefix(hostRoot) + (hardware.paths[i]?.target ?? node.path) }
    ));
    return { id, ...described, nodes } satisfies HostDevice;
  }

  /** Runs `work`, which calls one hook of a resource. */
  start<T>(
    spec: ResourceSpec,
    { hook, signal }: { hook: HookName; signal: AbortSignal },
    work: (code: ResourceCode, signal: AbortSignal) => T,
  ): Call<Awaited<T>> {
    const code = this.codeOf(spec);
    const ms = code.timeoutsMs?.[hook] ?? TIMEOUTS_MS[hook];
    let running: Promise<unknown> | undefined;
    const result = withDeadline(
      (signal) => running = (async (): Promise<Awaited<T>> => await work(code, signal))(),
      { what: `The ${hook} hook`, ms, signal, clock: this.#options.clock },
    ) as Promise<Awaited<T>>;
    return { result, ended: Promise.allSettled([running]).then(() => {}) };
  }
}

/** What a hook has returned or thrown, as one short line. */
export function reasonOf(said: unknown): string {
  const text = attempt(() => textOf(said).trim()) || "it gave no reason";
  const line = printable(text.slice(0, MAX_REASON + 1));
  const short = line.length > MAX_REASON ? `${line.slice(0, MAX_REASON)}...` : line;
  // The cut may leave half an emoji, which cannot be encoded in a gRPC status.
  return short.replace(/\p{Cs}/gu, "");
}

/** JavaScript lets a hook throw anything, such as the plain object that some SDKs reject with. */
function textOf(said: unknown): string {
  if (typeof said !== "object" || said === null) return String(said ?? "");
  return "message" in said ? String(said.message) : JSON.stringify(said);
}
