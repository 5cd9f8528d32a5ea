// How a config's problems are worded and ordered. Each is one line that begins with its position,
// as in "config.yaml:3:7: ...", so that an editor can jump to it.

import { abridged } from "../core/counting.ts";
import { InputError, printable, quote } from "../core/errors.ts";
import { nearest } from "../core/nearest.ts";

/** More than this are counted, not shown. */
const MAX_SHOWN = 50;

/** Something wrong in a config. */
export interface Problem {
  /** Such as "config.yaml:3:7" or "--devs". It is empty for a config that is in no file. */
  readonly where: string;
  readonly message: string;
  /** Its place in the text, for sorting. */
  readonly offset?: number;
}

/** A config that cannot be used. Its message has one line for each problem. */
export class ConfigError extends InputError {
  /** @param options.partial Whether the search for problems was cut short. */
  constructor(problems: readonly Problem[], { partial = false } = {}) {
    const lines = format(problems);
    const listed = partial
      ? [...lines.slice(0, MAX_SHOWN), "and many more"]
      : abridged(lines, MAX_SHOWN);
    super(listed.join("\n"));
  }
}

/** One line for each distinct problem, in the order of the text. */
export function format(problems: readonly Problem[]): string[] {
  const sorted = problems.toSorted((a, b) => (a.offset ?? 0) - (b.offset ?? 0));
  return [
    ...new Set(
      sorted.map(({ where, message }) => printable(where ? `${where}: ${message}` : message)),
    ),
  ];
}

/** Quotes what the user typed, cut short if it is long. */
export function shown(text: string): string {
  return quote(text.length > 80 ? `${text.slice(0, 77)}...` : text);
}

/** Says that a key is unknown, and what might have been meant. */
export function unknownKey(key: string, known: readonly string[]): string {
  const meant = nearest(key, known);
  return `Unknown key ${shown(key)}; ` +
    (meant ? `did you mean ${quote(meant)}?` : `the keys here are ${known.join(", ")}`);
}
