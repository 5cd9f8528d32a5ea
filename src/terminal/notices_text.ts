// Prints notices. Each is a headline with labelled facts below it, such as "Cause" and "Fix", and
// its sentences are broken to fit.

import type { Fact, Notice } from "../report/notice.ts";
import { STATE_COLOURS } from "./hardware_table.ts";
import { paint } from "./paint.ts";
import { hanging, wrap } from "./wrap.ts";

/** Where the text of a fact begins. It leaves room for the label "Last seen". */
const INDENT = 13;
const LEVELS = {
  problem: { label: "Problem: ", colour: "red" },
  warning: { label: "Warning: ", colour: "yellow" },
  note: { label: "", colour: undefined },
} as const;

/** The lines of a notice, with an empty one after them. */
export function noticeLines({ level, headline, facts }: Notice, columns: number): string[] {
  const { label, colour } = LEVELS[level];
  // A warning about a config may have several lines. It is long, so it is not in bold.
  const lines = (facts.length === 0 ? headline.split("\n") : [headline])
    .flatMap((line) => wrap(line, columns - label.length))
    .map((line) => paint(line, facts.length > 0 ? "bold" : undefined));
  return [...hanging(paint(label, colour), label.length, lines), ...factLines(facts, columns), ""];
}

/** The lines of some facts, with their labels in one column and their texts in another. */
export function factLines(facts: readonly Fact[], columns: number): string[] {
  return facts.flatMap(({ label, text, isVerbatim }) => {
    const lines = isVerbatim
      ? text.trimEnd().split("\n").map((line) => paint(line))
      : wrap(text, columns - INDENT);
    const colour = STATE_COLOURS[label] ?? (label === "Fix" ? "green" : "dim");
    const gap = " ".repeat(INDENT - 2 - label.length);
    return hanging(`  ${paint(label, colour)}${gap}`, INDENT, lines);
  });
}

/** A remark that closes a report. */
export function remarkLines(text: string, columns: number): string[] {
  return wrap(text, columns).map((line) => paint(line, "dim"));
}
