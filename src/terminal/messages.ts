// Errors and warnings. On a terminal they are broken to fit. In a pipe each stays one line, since a
// log collector, an editor or grep may be reading.

import process from "node:process";
import { printable } from "../core/errors.ts";
import { wrap } from "./wrap.ts";

/** The lines of a message for a stream. Those that go on from the line above are indented. */
export function messageLines(
  message: string,
  stream: { isTTY?: boolean; columns?: number },
): string[] {
  const { isTTY, columns } = stream;
  return message.split("\n").flatMap((line) =>
    isTTY && columns && line.length > columns
      ? wrap(line, columns - 2).map((part, i) => i === 0 ? part : `  ${part}`)
      : printable(line)
  );
}

/** Writes a message to standard error. */
export function complain(message: string): void {
  process.stderr.write(messageLines(message, process.stderr).map((line) => `${line}\n`).join(""));
}
