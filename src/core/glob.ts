// Parses and matches globs, for paths and for the values in selectors. Nothing here reads a file.

import { quote } from "./errors.ts";
import { segments } from "./paths.ts";

/**
 * The part of a glob between two slashes. It is literal text, or else a test of a name. The test's
 * `prefix` is the text before the first wildcard, which every match begins with.
 */
export type GlobStep = string | (((name: string) => boolean) & { readonly prefix: string });

type Token = "*" | ((character: string) => boolean);

const SPECIAL = /[*?[\\]/;
const TOKEN = /\[\^?(?:\\.|[^\\\]])+\]|\\.|./gsu;
const RANGE = /(\\.|[^\\-])(?:-(\\.|[^\\-]))?|(.)/gsu;

/**
 * Parses a glob by the rules of Go's path.Match, which generic-device-plugin's device IDs depend
 * on: `*`, `?`, `[a-z]`, `[^a]` and `\` to escape. Dot files are not special.
 *
 * @throws {SyntaxError} If a bracket or an escape is unfinished.
 */
export function parseGlob(pattern: string): GlobStep[] {
  return segments(pattern).map(parseStep);
}

/** Whether text has a character that means something in a glob. */
export function isGlob(text: string): boolean {
  return SPECIAL.test(text);
}

/** The glob that matches only `text`. */
export function escapeGlob(text: string): string {
  return isGlob(text) ? text.replace(/[*?[\\{]/g, "\\$&") : text;
}

/**
 * A test for the texts that a glob matches. A slash is a character like any other, and the glob's
 * own text matches too, since a serial can hold any character.
 *
 * @throws {SyntaxError} If a bracket or an escape is unfinished.
 */
export function textMatcher(glob: string): (text: string) => boolean {
  const step = parseStep(glob);
  return typeof step === "string" ? (text) => text === glob : (text) => text === glob || step(text);
}

/**
 * Whether a glob can match any text of a fixed form. `places` has the characters that are allowed
 * at each position: four times "0123456789abcdef" stands for every USB vendor ID.
 */
export function canMatch(glob: string, places: readonly string[]): boolean {
  let lengths = [0];
  for (const token of tokensOf(glob)) {
    const least = lengths[0] ?? Infinity;
    lengths = token === "*"
      ? [...places.keys(), places.length].filter((length) => length >= least)
      : lengths.filter((at) => [...places[at] ?? ""].some(token)).map((at) => at + 1);
  }
  return lengths.includes(places.length);
}

/** Whether a glob matches the whole of a normalized path. */
export function matchesGlob(pattern: string, path: string): boolean {
  const steps = parseGlob(pattern), names = segments(path);
  return steps.length === names.length &&
    steps.every((step, i) => typeof step === "string" ? step === names[i] : step(names[i] ?? ""));
}

function parseStep(step: string): GlobStep {
  const at = step.search(SPECIAL);
  if (at < 0) return step;
  const prefix = step.slice(0, at);
  if (step === `${prefix}*`) {
    return Object.assign((name: string) => name.startsWith(prefix), { prefix });
  }
  const tokens = tokensOf(step);
  return Object.assign((name: string) => matches(tokens, [...name]), { prefix });
}

function tokensOf(step: string): Token[] {
  return Array.from(step.matchAll(TOKEN), ([token]) => parseToken(token, step));
}

function parseToken(token: string, step: string): Token {
  const malformed = () =>
    new SyntaxError(`${quote(step.slice(0, 80))} has an unfinished "[", "-" or "\\"`);
  const unescape = (text: string): string => text.replace(/^\\/, "");
  if (token === "*") return token;
  if (token === "?") return () => true;
  if (token === "[" || token === "\\" || token === "[^]") throw malformed();
  if (!token.startsWith("[")) {
    const literal = unescape(token);
    return (character) => character === literal;
  }
  const negated = token[1] === "^";
  const ranges = [...token.slice(negated ? 2 : 1, -1).matchAll(RANGE)].map(([, low, high]) => {
    if (low === undefined) throw malformed();
    return [unescape(low), unescape(high ?? low)] as const;
  });
  return (character) =>
    ranges.some(([low, high]) => low <= character && character <= high) !== negated;
}

// A regular expression would backtrack without bound on a pattern with many stars.
function matches(tokens: readonly Token[], name: readonly string[]): boolean {
  let next = 0, star = -1, starAt = 0;
  for (let at = 0; at < name.length;) {
    const token = tokens[next];
    if (token === "*") {
      star = next++;
      starAt = at;
    } else if (token?.(name[at] as string)) {
      next++;
      at++;
    } else if (star >= 0) {
      next = star + 1;
      at = ++starAt;
    } else return false;
  }
  while (tokens[next] === "*") next++;
  return next === tokens.length;
}
