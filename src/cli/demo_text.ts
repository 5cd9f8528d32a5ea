// How the demo prints: a heading, some sentences, and below them what nodeplug itself would show.

import type { Explanation } from "../explain/explanation.ts";
import { hardwareIn } from "../report/answers.ts";
import { hardwareTable } from "../terminal/hardware_table.ts";
import { paint, proseColumns } from "../terminal/paint.ts";
import { wrap } from "../terminal/wrap.ts";
import { print } from "./output.ts";

const INDENT = "   ";

/** The room that an indented line has. */
export function room(): number {
  return proseColumns() - INDENT.length;
}

export function heading(text: string): void {
  print(paint(text, "bold"), "");
}

export function say(text: string): void {
  show(wrap(text, room()));
}

/** Prints lines that are safe and fit already. */
export function show(lines: readonly string[]): void {
  print(...lines.map((line) => line && INDENT + line), "");
}

/** Prints what `nodeplug devices` would. */
export function showDevices(answer: Explanation): void {
  show(hardwareTable(hardwareIn([{ node: undefined, answer }]), room()));
}
