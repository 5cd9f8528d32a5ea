// What `nodeplug devices` and `kubectl nodeplug devices` have in common: their flags, their JSON
// and their table.

import process from "node:process";
import type { Explanation } from "../explain/explanation.ts";
import { hardwareTable, type Line } from "../terminal/hardware_table.ts";
import { complain } from "../terminal/messages.ts";
import { columnsOf } from "../terminal/paint.ts";
import { JSON_FLAGS, printPieces } from "./output.ts";

export const DEVICES_FLAGS = {
  all: { help: "Adds the hardware that no resource offers" },
  ...JSON_FLAGS,
  output: { ...JSON_FLAGS.output, help: "json, or wide for a table in which nothing is cut" },
} as const;

/** What `nodeplug devices --json` prints. */
export interface DevicesReport extends Pick<Explanation, "daemon" | "hardware" | "holdersUnknown"> {
  /** It is empty without `--all`. */
  readonly unoffered: readonly Line[];
}

/** Prints the table. Hints go to standard error, so that a pipe gets the table alone. */
export async function printDevices(
  lines: readonly Line[],
  { command, isWide }: { command: string; isWide: boolean },
): Promise<void> {
  if (lines.length === 0) {
    return complain(`No resource has a device. "${command} explain" says why`);
  }
  await printPieces(hardwareTable(lines, isWide ? undefined : columnsOf(process.stdout)));
  if (lines.some(({ state }) => state === "away" || state === "withheld")) {
    complain(`\nFor the cause and the fix, run "${command} explain"`);
  }
}
