import { quote } from "../core/errors.ts";

type Selector<Key extends string> = { readonly [K in Key]?: string | undefined };

/** How a device compares with a selector. */
export interface Verdict<Key extends string> {
  readonly passed: readonly Key[];
  readonly failed: readonly Key[];
}

/** Tries each key that a selector has. They must all pass. */
export function judge<Key extends string>(
  selector: Selector<Key>,
  passes: (key: Key, wanted: string) => boolean,
): Verdict<Key> {
  const passed: Key[] = [], failed: Key[] = [];
  for (const [key, wanted] of Object.entries(selector) as [Key, string | undefined][]) {
    if (wanted !== undefined) (passes(key, wanted) ? passed : failed).push(key);
  }
  return { passed, failed };
}

/** Says how a device nearly matched: "vendor matches, but the product is 6015". */
export function nearMiss<Key extends string>(
  { passed, failed }: Verdict<Key>,
  actual: Selector<NoInfer<Key>>,
): string {
  const differences = failed.map((key) => {
    const value = actual[key];
    return value === undefined ? `it has no ${key}` : `the ${key} is ${plain(value)}`;
  });
  const verb = passed.length === 1 ? "matches" : "match";
  return `${passed.join(" and ")} ${verb}, but ${differences.join(" and ")}`;
}

/** A selector in words: "vendor 0403, product 6001". */
export function describeSelector(selector: Selector<string>): string {
  return Object.entries(selector)
    .flatMap(([key, value]) => value === undefined ? [] : `${key} ${plain(value)}`).join(", ");
}

function plain(text: string): string {
  return /^[\w.:-]+$/.test(text) ? text : quote(text);
}
