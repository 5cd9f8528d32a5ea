// Parses a config's text into YAML events. Other plugins' configs were written for Go's parsers,
// which take some things that the standard forbids, such as a tab between words. So the text is
// mended where js-yaml would refuse it. A syntax error comes with a hint at its likely cause.

import { type Event, EVENT_ID, parseEvents, SCALAR_STYLE, YAMLException } from "js-yaml";
import { countLeading } from "../core/values.ts";
import { MAX_DEPTH, MAX_LINES, MAX_MARKS } from "./limits.ts";

export const TOO_DEEP = `Nesting is deeper than the limit of ${MAX_DEPTH}`;
export const QUOTE_NEGATION = 'quote text that starts with !, as in [pi-*, "!pi-0"]';

// The parser limits nothing but depth. It keeps 100 bytes for each event, and makes about two
// events for each comma, colon, dash or bracket. An error also makes it index every line. So those
// are counted first.
const COUNTED = [
  [/[,:\]}]|(?:[-?]|\.\.\.)(?!\S)/g, MAX_MARKS, "commas, colons, dashes and closing brackets"],
  [/(?<![^\n])[^]/g, MAX_LINES, "lines"],
] as const;
/** Each comment that is put right takes another parse. This many characters may be parsed. */
const REPAIR_BUDGET = 256 * 1024;
/** What the parser is shown before a closing bracket that is too far left. */
const PADDING = " ".repeat(64);
const CONTROL = /[^\P{Cc}\t\n\r]|[\ufffe\uffff]/gu;
/** What is easily overlooked, and makes the parser fail further on. */
const CAUSES = [
  [/\u00a0/, "No-break spaces are not spaces to YAML"],
  [/^ *\t(?=\t*[\w-])/m, "Tabs are not spaces to YAML"],
  [CONTROL, "Control characters are not spaces to YAML"],
  [/^ {0,80}\/\//m, "A comment starts with #, not with //"],
] as const;

/** Why a text cannot be parsed, and where. */
interface SyntaxProblem {
  readonly offset: number;
  readonly message: string;
}

/** A text's events, or its first syntax error and perhaps a cause. Offsets are in `text`. */
type Parsed =
  & { readonly text: string }
  & ({ readonly events: readonly Event[] } | {
    readonly error: SyntaxProblem;
    readonly cause?: SyntaxProblem;
  });

/** Parses YAML as leniently as Go's parsers do, in a few MiB whatever the text. */
export function parseYaml(typed: string): Parsed {
  const text = typed.replace(/\r(?!\n)/g, "\n");
  const error = excessIn(text);
  if (error) {
    const start = parse(text.slice(0, error.offset));
    return "error" in start && start.error.message === TOO_DEEP ? start : { text, error };
  }

  const parsed = parseWithComments(text);
  if ("events" in parsed) return parsed;
  for (const [pattern, message] of CAUSES) {
    const offset = parsed.text.search(pattern);
    if (offset >= 0) return { ...parsed, cause: { offset, message } };
  }
  return parsed;
}

function excessIn(text: string): SyntaxProblem | undefined {
  for (const [pattern, limit, what] of COUNTED) {
    let count = 0;
    for (const { index: offset } of text.matchAll(pattern)) {
      if (++count > limit) return { offset, message: `The config has more than ${limit} ${what}` };
    }
  }
  return undefined;
}

/** Go's parsers take a comment straight after a quote or a bracket, so a space is put before it. */
function parseWithComments(text: string): Parsed {
  for (let budget = REPAIR_BUDGET;; budget -= text.length) {
    const parsed = parseWithBrackets(text);
    if ("events" in parsed || budget < text.length) return parsed;
    const { offset } = parsed.error;
    if (!/^\S#$/.test(text.slice(offset - 1, offset + 1))) return parsed;
    text = `${text.slice(0, offset)} ${text.slice(offset)}`;
  }
}

/** JSON that is pasted into YAML closes its brackets further left than the standard allows. */
function parseWithBrackets(text: string): Parsed {
  const strict = parse(text);
  if ("events" in strict || strict.error.message !== "Deficient indentation") return strict;
  const lines = closingLines(text), padded = parse(text, lines);
  if ("error" in padded) return padded;
  // Padding would draw a stray bracket into the unquoted value above it.
  const inValues = new Set<number>();
  for (const event of padded.events) {
    if (event.type !== EVENT_ID.SCALAR) continue;
    const { style, valueStart, valueEnd } = event;
    if (style === SCALAR_STYLE.SINGLE_QUOTED || style === SCALAR_STYLE.DOUBLE_QUOTED) continue;
    const within = lines.slice(countBelow(lines, valueStart), countBelow(lines, valueEnd));
    for (const line of within) inValues.add(line);
  }
  return inValues.size > 0 ? parse(text, lines.filter((line) => !inValues.has(line))) : padded;
}

/** The offsets of the lines that start with a closing bracket. */
function closingLines(text: string): number[] {
  const offsets = [];
  let previous = "";
  for (const { 0: line, index } of text.matchAll(/^[ \t]*\S.*/gm)) {
    // The first line of a block scalar sets its indentation, and so must stay where it is.
    if (/^\s*[}\]]/.test(line) && !/\s[|>][-+\d]*\s*(#|$)/.test(previous)) offsets.push(index);
    previous = line;
  }
  return offsets;
}

/** Parses a copy of `text` in which `lines` are padded. Values are still cut from `text`. */
function parse(text: string, lines: readonly number[] = []): Parsed {
  // The parser takes a tab between words for indentation, and refuses control characters.
  const spaced = text.includes("\t") ? text.replace(/\S.*/g, (s) => s.replaceAll("\t", " ")) : text;
  const copy = [0, ...lines].map((start, i) => spaced.slice(start, lines[i])).join(PADDING)
    .replace(CONTROL, "z");
  const paddings = lines.map((line, i) => line + i * PADDING.length);
  const inText = (offset: number): number => offset - countBelow(paddings, offset) * PADDING.length;
  try {
    // The parser counts some levels twice, so the reader of the events keeps the exact limit.
    const events = parseEvents(copy, { maxDepth: MAX_DEPTH * 3 });
    for (const event of lines.length > 0 ? events : []) {
      for (const [key, value] of Object.entries(event)) {
        if (/^start$|(Start|End)$/.test(key)) Reflect.set(event, key, inText(value));
      }
    }
    return { text, events };
  } catch (error) {
    if (!(error instanceof YAMLException)) throw error;
    const offset = inText(error.mark?.position ?? 0);
    return { text, error: { offset, message: explain(error.reason, text, offset) } };
  }
}

function countBelow(sorted: readonly number[], limit: number): number {
  return countLeading(sorted, (offset) => offset < limit);
}

/** What to do about an error, by the characters before it and at it. */
const HINTS = [
  [/^\w[[{]$/, "quote a value that has [ or {"],
  [/^\S#$/, "put a space before #"],
  [/^\S:$/, 'check the indentation, or quote a value that has ": "'],
  [/[`@]$/, "unquoted text cannot start with ` or @"],
] as const;

function explain(reason: string, text: string, offset: number): string {
  if (reason.startsWith("nesting exceeded")) return TOO_DEEP;
  const message = reason.charAt(0).toUpperCase() + reason.slice(1, 200);
  if (/^tag |tag handle/i.test(reason)) return `${message}; ${QUOTE_NEGATION}`;
  const around = (text[offset - 1] ?? "\n") + (text[offset] ?? "\n");
  const [, hint] = HINTS.find(([pattern]) => pattern.test(around)) ?? [];
  return hint ? `${message}; ${hint}` : message;
}
