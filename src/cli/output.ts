// What commands write to standard output: lines, JSON, and the daemon's log. JSON and the log may
// have text from a device, so their control characters are escaped.

import process from "node:process";
import { Writable } from "node:stream";
import { InputError, printable, quote } from "../core/errors.ts";
import type { LogFields, Logger } from "../core/logger.ts";
import { UsageError, type Values } from "./command.ts";

const LEVELS = ["debug", "info", "warn", "error", "none"];
/**
 * Characters of log that may wait for a reader. A start with 500 resources logs a third as many.
 */
const MAX_UNREAD = 512 * 1024;
const WRITE_LENGTH = 16 * 1024;
/** JSON is printed in pieces, and a value at this depth is one. In `explain` that is one device. */
const SPLIT_DEPTH = 4;

/** The two ways to ask for JSON. The second is kubectl's. */
export const JSON_FLAGS = {
  json: { help: "Prints JSON" },
  output: { value: "FORMAT", short: "o", help: "json is the same as --json" },
} as const;

/** The flags that `nodeplug explain` and `kubectl nodeplug explain` share. */
export const EXPLAIN_FLAGS = {
  verbose: { help: "Shows every device, with the files and variables that a pod gets" },
  ...JSON_FLAGS,
} as const;

/** Whether the flags ask for JSON. */
export function wantsJson({ json = false, output }: Values<typeof JSON_FLAGS>): boolean {
  if (output === undefined || output === "json" || output === "wide") {
    return json || output === "json";
  }
  throw new UsageError(`--output: ${quote(output)} is neither json nor wide`);
}

/** Writes lines to standard output. */
export function print(...lines: string[]): void {
  process.stdout.write(lines.map((line) => `${line}\n`).join(""));
}

/** Writes a value as JSON that is safe for a terminal. What is undefined becomes null. */
export function printJson(value: unknown): Promise<void> {
  return printPieces(jsonPieces(value));
}

/** Writes each piece as a line, with few writes and never all of a long text in memory. */
export async function printPieces(pieces: Iterable<string>): Promise<void> {
  let text = "";
  for (const piece of pieces) {
    if ((text += `${piece}\n`).length < WRITE_LENGTH) continue;
    await new Promise((resolve) => process.stdout.write(text, resolve));
    text = "";
  }
  process.stdout.write(text);
}

/** Indented JSON, a few lines at a time. */
export function* jsonPieces(value: unknown, depth = 0, before = "", after = ""): Generator<string> {
  const indent = "  ".repeat(depth), isList = Array.isArray(value);
  const keys = typeof value === "object" && value && depth < SPLIT_DEPTH ? Object.keys(value) : [];
  if (keys.length === 0) {
    const text = JSON.stringify(value, (_, item) => item ?? null, 2);
    yield `${before}${text}${after}`.split("\n").map((line) => indent + printable(line)).join("\n");
    return;
  }
  yield indent + printable(before) + (isList ? "[" : "{");
  for (const [i, key] of keys.entries()) {
    const item = (value as Record<string, unknown>)[key],
      name = isList ? "" : `${JSON.stringify(key)}: `;
    yield* jsonPieces(item, depth + 1, name, i < keys.length - 1 ? "," : "");
  }
  yield indent + (isList ? "]" : "}") + after;
}

/** The rank of a log level. */
export function parseLevel(level: string): number {
  const rank = LEVELS.indexOf(level.toLowerCase().replace(/^all$/, "debug"));
  if (rank >= 0) return rank;
  throw new InputError(`The log level ${quote(level)} is not one of all, ${LEVELS.join(", ")}`);
}

/**
 * A logger that writes JSON lines with `ts`, `level` and `msg`, by default to standard output. It
 * never waits for the reader: once too much is unread it drops lines, and says how many when the
 * reader has caught up.
 */
export function createLogger(level = "info", output: Writable = logOutput()): Logger {
  const least = parseLevel(level);
  const write = (level: string, msg: string, fields?: LogFields): void => {
    const line = JSON.stringify({ ts: new Date().toISOString(), level, msg, ...fields });
    output.write(`${printable(line)}\n`);
  };
  let dropped = 0;
  const caughtUp = (): void => {
    write("warn", "Dropped log lines that were not read in time", { dropped });
    dropped = 0;
  };
  const at = (level: string) =>
    LEVELS.indexOf(level) < least ? () => {} : (msg: string, fields?: LogFields) => {
      if (dropped === 0 && output.writableLength < MAX_UNREAD) write(level, msg, fields);
      else if (dropped++ === 0) output.once("drain", caughtUp);
    };
  return { debug: at("debug"), info: at("info"), warn: at("warn"), error: at("error") };
}

declare const Deno: { stdout: { writable: WritableStream } } | undefined;

/** Standard output as a stream that queues. Deno's `process.stdout` blocks on a full pipe. */
function logOutput(): Writable {
  if (typeof Deno === "undefined") return process.stdout;
  return Writable.fromWeb(Deno.stdout.writable).on("error", () => {});
}
