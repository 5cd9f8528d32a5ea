import { quote } from "./errors.ts";
import { segments } from "./paths.ts";

/** One name of a glob: literal text, or a test for the names that it stands for and their prefix. */
export type GlobStep = string | (((name: string) => boolean) & { readonly prefix: string });

type Token = "*" | ((character: string) => boolean);

const TOKEN = /\[\^?(?:\\.|[^\\\]])+\]|\\.|./gsu;
const RANGE = /(\\.|[^\\-])(?:-(\\.|[^\\-]))?|(.)/gsu;

/**
 * Parses a glob by the rules of Go's path.Match, which generic-device-plugin's device IDs depend
 * on: `*`, `?`, `[a-z]`, `[^a]` and `\` to escape. Dot files are not special.
 *
 * @throws {SyntaxError} If a bracket or an escape is unfinished.
 */
export function parseGlob(pattern: string): GlobStep[] {
  return segments(pattern).map((step) => {
    const at = step.search(/[*?[\\]/);
    if (at < 0) return step;
    const prefix = step.slice(0, at);
    if (step === `${prefix}*`) {
      return Object.assign((name: string) => name.startsWith(prefix), { prefix });
    }
    const tokens = Array.from(step.matchAll(TOKEN), ([token]) => parseToken(token, step));
    return Object.assign((name: string) => matches(tokens, [...name]), { prefix });
  });
}

/** Whether a glob matches the whole of a normalized path. */
export function matchesGlob(pattern: string, path: string): boolean {
  const steps = parseGlob(pattern), names = segments(path);
  return steps.length === names.length &&
    steps.every((step, i) => typeof step === "string" ? step === names[i] : step(names[i] ?? ""));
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
