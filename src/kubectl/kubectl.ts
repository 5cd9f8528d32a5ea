// Runs the user's own kubectl, so that their kubeconfig, credentials and proxies all work as they
// do for it. Arguments go to it as a list. No shell ever sees them.

import { spawn } from "node:child_process";
import { once } from "node:events";
import type { Readable } from "node:stream";
import { type Flag, UsageError, type Values } from "../cli/command.ts";
import { codeOf, InputError, printable, quote } from "../core/errors.ts";
import { withDeadline } from "../core/waiting.ts";

/**
 * A node that is down would otherwise keep everyone waiting for as long as the API server tries to
 * reach it.
 */
const DEFAULT_TIMEOUT = "20s";
/** An answer is kept whole in memory, so one that never ends must be cut off. */
const MAX_OUTPUT_MIB = 256;
const UNITS_MS: Readonly<Record<string, number>> = { ms: 1, s: 1000, m: 60_000, h: 3_600_000 };

const section = "Flags of kubectl";
const passed = (value: string): Flag & { value: string } => ({ value, help: "", section });

/** The flags that are handed on to kubectl. Those with no help are only named. */
export const KUBECTL_FLAGS = {
  "context": { value: "NAME", help: "The kubeconfig's context to use", section },
  "namespace": {
    value: "NAME",
    short: "n",
    help: "Where nodeplug's pods are (default: any). With pod/NAME, where that pod is",
    section,
  },
  "request-timeout": {
    value: "TIME",
    help: `How long each node has to answer (default ${DEFAULT_TIMEOUT})`,
    section,
  },
  "all-namespaces": { short: "A", help: "", section },
  "kubeconfig": passed("FILE"),
  "cluster": passed("NAME"),
  "user": passed("NAME"),
  "server": { ...passed("URL"), short: "s" },
  "token": passed("TOKEN"),
  "as": passed("USER"),
  "as-group": { ...passed("GROUP"), repeats: true },
  "as-uid": passed("UID"),
  "certificate-authority": passed("FILE"),
  "client-certificate": passed("FILE"),
  "client-key": passed("FILE"),
  "tls-server-name": passed("NAME"),
  "insecure-skip-tls-verify": { help: "", section },
  "cache-dir": passed("DIR"),
} as const;

/** These flags are not handed on as they are, since they differ from one call to the next. */
const NOT_PASSED = ["namespace", "all-namespaces", "request-timeout"];

/** A call of kubectl that has failed. Its message is what kubectl said. */
export class KubectlError extends InputError {}

/** kubectl, with the flags that choose the cluster. */
export class Kubectl {
  readonly #flags: readonly string[];
  readonly #timeoutMs: number;
  readonly #signal: AbortSignal;

  constructor(flags: Values<typeof KUBECTL_FLAGS>, signal: AbortSignal) {
    this.#flags = Object.entries(flags)
      .filter(([name]) => name in KUBECTL_FLAGS && !NOT_PASSED.includes(name))
      .flatMap(([name, values]) => [values].flat().map((value) => `--${name}=${value}`));
    this.#timeoutMs = parseTimeout(flags["request-timeout"] ?? DEFAULT_TIMEOUT);
    this.#signal = signal;
  }

  /**
   * The first call of a command, as parsed JSON. It has the terminal and no deadline, since it may
   * have to ask the user to log in. If it fails, kubectl has said why on standard error.
   */
  async first<T>(args: readonly string[]): Promise<T> {
    return JSON.parse(await this.#run(args, { signal: this.#signal, hasTerminal: true }));
  }

  /** Any later call, as parsed JSON. */
  async json<T>(args: readonly string[]): Promise<T> {
    const text = await withDeadline((signal) => this.#run(args, { signal, hasTerminal: false }), {
      what: "It",
      ms: this.#timeoutMs,
      signal: this.#signal,
    });
    try {
      return JSON.parse(text);
    } catch {
      throw new KubectlError("Its answer is not JSON");
    }
  }

  async #run(
    args: readonly string[],
    { signal, hasTerminal }: { signal: AbortSignal; hasTerminal: boolean },
  ): Promise<string> {
    const [stdin, stderr] = hasTerminal
      ? ["inherit", "inherit"] as const
      : ["ignore", "pipe"] as const;
    const child = spawn("kubectl", [...this.#flags, ...args], {
      stdio: [stdin, "pipe", stderr],
      signal,
    });
    try {
      const [output, complaint, [code]] = await Promise.all([
        textOf(child.stdout),
        textOf(child.stderr),
        once(child, "exit"),
      ]);
      if (code === 0) return output;
      throw new KubectlError(printable(gistOf(complaint) ?? `kubectl ${args[0]} has failed`));
    } catch (error) {
      if (codeOf(error) !== "ENOENT") throw error;
      throw new InputError("Cannot run kubectl: it is not on the PATH");
    } finally {
      child.kill();
    }
  }
}

async function textOf(stream: Readable | null): Promise<string> {
  let text = "";
  for await (const more of stream?.setEncoding("utf8") ?? []) {
    text += more;
    if (text.length > MAX_OUTPUT_MIB * 2 ** 20) {
      throw new KubectlError(`Its answer is larger than the limit of ${MAX_OUTPUT_MIB} MiB`);
    }
  }
  return text;
}

/**
 * The line that says what went wrong. kubectl's own log comes before it, and the exit code after.
 */
function gistOf(complaint: string): string | undefined {
  return complaint.split("\n").find((line) => line.trim() && !/^([IWE]\d{4} |Warning:)/.test(line))
    ?.slice(0, 500);
}

/** As for kubectl, a bare number is in seconds, and 0 is no limit. */
function parseTimeout(text: string): number {
  const parts = /^\d+$/.test(text) ? `${text}s` : text;
  if (!/^(\d+(\.\d+)?(ms|s|m|h))+$/.test(parts)) {
    throw new UsageError(`--request-timeout: ${quote(text)} is not a time such as 30s or 2m`);
  }
  const ms = [...parts.matchAll(/([\d.]+)(\D+)/g)]
    .reduce((sum, [, amount, unit = ""]) => sum + Number(amount) * (UNITS_MS[unit] ?? 0), 0);
  return ms || Infinity;
}
