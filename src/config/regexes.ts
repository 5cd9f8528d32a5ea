// The regular expressions of smarter-device-manager's format. They are in Go's syntax, so they are
// run by a port of Go's engine, RE2.
//
// RE2 compiles a pattern to a program, and matching takes time in proportion to the text and to
// that program. The limits here bound the program and the work of compiling it. Each is far above
// any real config.

import { RE2JS, RE2Set } from "re2js";
import { messageOf } from "../core/errors.ts";

const MAX_LENGTH = 1000;
/** A pattern's length times its counted repeats, which bounds its program before that is built. */
const MAX_EXPANDED = 50_000;
/** The characters of all patterns, or their instructions where those are more. */
const MAX_TOTAL = 10_000;
/**
 * The places at which a match can go two ways. Each character of a text may have to try them all.
 */
const MAX_CHOICES = 1000;
/** Folding the case of a wide range takes milliseconds, so each counts as this much. */
const WIDE_FOLD_COST = 500;
/** The engine's cache of states. Its own default is 8 MiB. */
const CACHE_BYTES = 512 * 1024;
/** The engine refuses repeats that multiply to more than this. */
const MAX_REPEAT = 1000;

/**
 * Regular expressions in Go's syntax, which are all tried on a text at once and never backtrack.
 */
export class Regexes {
  readonly #set = new RE2Set(RE2Set.UNANCHORED, 0, CACHE_BYTES);
  #total = 0;
  #choices = 0;

  /** @throws With the reason, if the pattern is malformed or passes a limit. */
  add(pattern: string): void {
    if (pattern.length > MAX_LENGTH) throw new Error(`it is longer than ${MAX_LENGTH} characters`);
    const repeats = repeatsIn(pattern);
    if (pattern.length * repeats > MAX_EXPANDED) {
      throw new Error("its counted repeats make it too large; use * or +");
    }
    this.#spend(pattern.length + wideFoldsIn(pattern) * WIDE_FOLD_COST);
    const size = programSize(pattern), choices = pattern.match(/(?<!\()\?|[*+|]|,\d*\}/g) ?? [];
    this.#spend(Math.max(0, size - pattern.length));
    if ((this.#choices += Math.min(size, choices.length * repeats)) > MAX_CHOICES) {
      throw new Error(
        `with their repeats written out, the patterns have more than ${MAX_CHOICES} of ?, *, + and |`,
      );
    }
    this.#set.add(pattern);
  }

  /**
   * The indexes of the patterns that match anywhere in `text`, in order. After the first call, no
   * pattern can be added.
   */
  matching(text: string): number[] {
    return this.#set.match(text).sort((a, b) => a - b);
  }

  #spend(cost: number): void {
    if ((this.#total += cost) <= MAX_TOTAL) return;
    throw new Error(`with their repeats written out, the patterns pass ${MAX_TOTAL} characters`);
  }
}

/** What every match of a valid pattern begins with, as far as its first characters show. */
export function literalPrefix(pattern: string): string {
  const [, literal = "", next = ""] = /^\^([\w/-]*)(.?)/s.exec(pattern) ?? [];
  if (pattern.includes("|")) return "";
  // Any other character after the literal may be one such as ? or *, which makes the literal's last
  // character optional.
  return ["", "$", "[", "."].includes(next) ? literal : literal.slice(0, -1);
}

function programSize(pattern: string): number {
  try {
    return RE2JS.compile(pattern).programSize();
  } catch (error) {
    throw new Error(messageOf(error).replace(/^error parsing regexp: /, "").slice(0, 200));
  }
}

/** No less than how often any part of the pattern is repeated. */
function repeatsIn(pattern: string): number {
  const counts = [...pattern.matchAll(/\{(\d+)(?:,(\d*))?\}/g)]
    .map(([, least, most]) => Math.max(1, Number(most || least)));
  return Math.min(MAX_REPEAT, counts.reduce((product, count) => product * count, 1));
}

function wideFoldsIn(pattern: string): number {
  if (!/\(\?[-a-zA-Z]*i/.test(pattern)) return 0;
  return pattern.match(/\P{ASCII}|\\x\{|\\[pP]/gu)?.length ?? 0;
}
