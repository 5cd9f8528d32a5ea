import { InputError, printable, quote } from "../core/errors.ts";

/** More than this are counted, not shown. */
const MAX_SHOWN = 50;

/** Something wrong in a config. */
export interface Problem {
  /** Such as "config.yaml:3:7" or "--devs". */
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
    const more = lines.length - MAX_SHOWN;
    const rest = partial ? ["and many more"] : more > 0 ? [`and ${more} more`] : [];
    super([...lines.slice(0, MAX_SHOWN), ...rest].join("\n"));
  }
}

/** One line for each distinct problem, in the order of the text. */
export function format(problems: readonly Problem[]): string[] {
  const sorted = problems.toSorted((a, b) => (a.offset ?? 0) - (b.offset ?? 0));
  return [...new Set(sorted.map(({ where, message }) => printable(`${where}: ${message}`)))];
}

/** Quotes what the user typed, cut short if it is long. */
export function shown(text: string): string {
  return quote(text.length > 80 ? `${text.slice(0, 77)}...` : text);
}

/** The known word that `typed` is most likely a slip for, if any is close. */
export function nearest(typed: string, known: readonly string[]): string | undefined {
  const plain = (word: string): string => word.toLowerCase().replace(/[-_ ]/g, "");
  const word = plain(typed.slice(0, 40));
  let best: string | undefined, least = Infinity;
  for (const candidate of known) {
    const other = plain(candidate);
    const cut = Math.min(word.length, other.length) >= 4 &&
      (word.startsWith(other) || other.startsWith(word));
    const allowed = other.length <= 4 ? 1 : 2;
    const far = Math.abs(word.length - other.length) > allowed;
    const edits = Math.min(far ? Infinity : distance(word, other), cut ? allowed : Infinity);
    if (edits <= allowed && edits < least) [best, least] = [candidate, edits];
  }
  return best;
}

/** Says that a key is unknown, and what might have been meant. */
export function unknownKey(key: string, known: readonly string[]): string {
  const meant = nearest(key, known);
  return `Unknown key ${shown(key)}; ` +
    (meant ? `did you mean ${quote(meant)}?` : `the keys here are ${known.join(", ")}`);
}

/** How many insertions, deletions, replacements and swaps turn `a` into `b`. */
function distance(a: string, b: string): number {
  const rows: number[][] = [];
  const at = (i: number, j: number): number =>
    Math.min(i, j) < 0 ? Math.max(i, j) + 1 : rows[i]?.[j] ?? Infinity;
  for (let i = 0; i < a.length; i++) {
    const row: number[] = rows[i] = [];
    for (let j = 0; j < b.length; j++) {
      const swap = i > 0 && j > 0 && a[i] === b[j - 1] && a[i - 1] === b[j];
      row[j] = Math.min(
        at(i - 1, j) + 1,
        at(i, j - 1) + 1,
        at(i - 1, j - 1) + (a[i] === b[j] ? 0 : 1),
        swap ? at(i - 2, j - 2) + 1 : Infinity,
      );
    }
  }
  return at(a.length - 1, b.length - 1);
}
