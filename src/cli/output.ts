import process from "node:process";
import { InputError, printable, quote } from "../core/errors.ts";
import type { LogFields, Logger } from "../core/logger.ts";

const LEVELS = ["debug", "info", "warn", "error", "none"];
const COLOURS = { bold: 1, dim: 2, red: 31, green: 32, yellow: 33 } as const;

export type Colour = keyof typeof COLOURS;

/** Writes lines to standard output. */
export function print(...lines: string[]): void {
  process.stdout.write(lines.map((line) => `${line}\n`).join(""));
}

/** Writes a value as JSON that is safe for a terminal. What is undefined becomes null. */
export function printJson(value: unknown): void {
  const text = JSON.stringify(value, (_, item) => item ?? null, 2);
  print(text.split("\n").map(printable).join("\n"));
}

/** Makes outside text safe for a terminal, and colours it if there is one. */
export function paint(text: string, colour?: Colour): string {
  const { stdout, env } = process;
  const plain = !colour || !stdout.isTTY || env.NO_COLOR || env.TERM === "dumb";
  return plain ? printable(text) : `\x1b[${COLOURS[colour]}m${printable(text)}\x1b[0m`;
}

/** A logger that writes JSON lines to standard output. */
export function createLogger(level = "info"): Logger {
  const least = LEVELS.indexOf(level.toLowerCase().replace(/^all$/, "debug"));
  if (least < 0) {
    throw new InputError(`The log level ${quote(level)} is not one of all, ${LEVELS.join(", ")}`);
  }
  const at = (level: string) =>
    LEVELS.indexOf(level) < least ? () => {} : (msg: string, fields?: LogFields) => {
      print(printable(JSON.stringify({ ts: new Date().toISOString(), level, msg, ...fields })));
    };
  return { debug: at("debug"), info: at("info"), warn: at("warn"), error: at("error") };
}
