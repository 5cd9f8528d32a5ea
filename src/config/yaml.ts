import { type Event, parseEvents, YAMLException } from "js-yaml";
import { MAX_DEPTH, MAX_LINES, MAX_MARKS } from "./limits.ts";

export const TOO_DEEP = `Nesting is deeper than the limit of ${MAX_DEPTH}`;

// The parser has no limit but depth. It keeps 100 bytes for each event, of which it makes two or
// so for each mark, and an error makes it index every line.
const COUNTED = [
  [/[,:\]}]|(?:[-?]|\.\.\.)(?!\S)/g, MAX_MARKS, "commas, colons, dashes and closing brackets"],
  [/(?<![^\n])[^]/g, MAX_LINES, "lines"],
] as const;
/** Each comment that is put right takes another parse. This many characters may be parsed. */
const REPAIR_BUDGET = 256 * 1024;

/** Why a text cannot be parsed, and where. */
export interface SyntaxProblem {
  readonly offset: number;
  readonly message: string;
}

/** A text's events, or its first syntax error and perhaps a cause. Offsets are in `text`. */
export type Parsed =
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

  const strict = parseWithComments(text);
  if ("events" in strict) return strict;
  // JSON that is pasted into YAML closes its brackets further left than the standard allows.
  if (/^ *[}\]]/m.test(text)) {
    const lenient = parseWithComments(text.replace(/^ *(?=[}\]])/gm, " ".repeat(64)));
    if ("events" in lenient || strict.error.message === "Deficient indentation") return lenient;
  }
  // The parser blames the lines around these, which look right.
  const unseen = /\u00a0|^ *\t(?=\t*[\w-])/m.exec(strict.text);
  if (unseen === null) return strict;
  const message = `${unseen[0].endsWith("\t") ? "Tabs" : "No-break spaces"} are not spaces to YAML`;
  return { ...strict, cause: { offset: unseen.index, message } };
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
    const parsed = parse(text);
    if ("events" in parsed || budget < text.length) return parsed;
    const { offset } = parsed.error;
    if (!/^\S#$/.test(text.slice(offset - 1, offset + 1))) return parsed;
    text = `${text.slice(0, offset)} ${text.slice(offset)}`;
  }
}

function parse(text: string): Parsed {
  // The parser takes a tab between words for indentation. Values are still cut from `text`.
  const spaced = text.includes("\t") ? text.replace(/\S.*/g, (s) => s.replaceAll("\t", " ")) : text;
  try {
    // The parser counts some levels twice, so the reader of the events keeps the exact limit.
    return { text, events: parseEvents(spaced, { maxDepth: MAX_DEPTH * 3 }) };
  } catch (error) {
    if (!(error instanceof YAMLException)) throw error;
    const offset = error.mark?.position ?? 0;
    return { text, error: { offset, message: explain(error.reason, text, offset) } };
  }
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
  const around = (text[offset - 1] ?? "\n") + (text[offset] ?? "\n");
  const [, hint] = HINTS.find(([pattern]) => pattern.test(around)) ?? [];
  return hint ? `${message}; ${hint}` : message;
}
