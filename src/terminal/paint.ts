// What a terminal can show: colour, and how many columns. A device chooses its own name, and could
// put an escape sequence in it. So text from a device, a pod or a config is printed only with its
// control characters escaped, which `paint` does.

import process from "node:process";
import { printable } from "../core/errors.ts";

const COLOURS = { bold: 1, dim: 2, red: 31, green: 32, yellow: 33 } as const;
/**
 * The width of text for a pipe. Most often that is kubectl exec, with a terminal at its other end.
 */
const USUAL_COLUMNS = 80;
/** Longer lines of prose are hard to read, however wide the terminal is. */
const MAX_PROSE_COLUMNS = 120;

export type Colour = keyof typeof COLOURS;

/** Makes outside text safe for a terminal, and colours it if standard output is one. */
export function paint(text: string, colour?: Colour): string {
  const { stdout, env } = process;
  const plain = !colour || !text || !stdout.isTTY || env.NO_COLOR || env.TERM === "dumb";
  return plain ? printable(text) : `\x1b[${COLOURS[colour]}m${printable(text)}\x1b[0m`;
}

/**
 * The width of the terminal that a stream goes to, or else `$COLUMNS`. Undefined if there is
 * neither.
 */
export function columnsOf(stream: { isTTY?: boolean; columns?: number }): number | undefined {
  return (stream.isTTY && stream.columns) || Number(process.env.COLUMNS) || undefined;
}

/** The width at which to break sentences on standard output. */
export function proseColumns(): number {
  const columns = columnsOf(process.stdout) ?? USUAL_COLUMNS;
  return process.stdout.isTTY ? Math.min(columns, MAX_PROSE_COLUMNS) : columns;
}
