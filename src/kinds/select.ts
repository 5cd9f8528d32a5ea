// Applies a resource's selectors and `exclude` to the devices of any bus, given that bus's `Rules`.
// It also words the misses, which are what the log and `explain` say of hardware that is not
// offered: which selector matches nothing, and which devices it nearly matches.
//
// Whether a device matches is true, false or not known. A device whose serial cannot be read may or
// may not be the one that is wanted, so it is passed on as a match, and the caller withholds it
// with the reason.

import { quote } from "../core/errors.ts";
import { isGlob, textMatcher } from "../core/glob.ts";
import type { Miss } from "../model/hardware.ts";
import type { Selection, Selector } from "../model/spec.ts";

/** How many devices that nearly match are named for one resource. More would bury the cause. */
const MAX_NEAR = 3;

/** How selectors apply to the devices of one bus. */
export interface Rules<D, Key extends string> {
  /** What a miss calls the bus, such as "USB". */
  readonly bus: string;
  /** The reason for a selector that matches nothing. */
  readonly none: string;
  /** The keys whose values each name one device, where the others name a sort of device. */
  readonly naming: readonly Key[];
  /**
   * The device's values, of which the first is the one to show. Undefined if they are not known.
   */
  valuesOf(device: D, key: Key): string | readonly string[] | undefined;
  /** Whether a device that passes these keys, and fails others, may be the one that was meant. */
  isNear(device: D, passed: readonly Key[]): boolean;
  subject(device: D): string;
}

/** Where {@linkcode select} finds devices. */
export interface Candidates<D> {
  devices(test: (device: D) => boolean): D[];
  unreadable(): ReadonlyMap<string, string>;
}

type Test<Key> = readonly [key: Key, matches: (value: string) => boolean];

/** The tests of each selector, since every event tries them again. */
const compiled = new WeakMap<object, readonly Test<string>[]>();

function testsOf<Key extends string>(selector: Selector<Key>): readonly Test<Key>[] {
  let tests = compiled.get(selector);
  if (tests === undefined) {
    tests = entriesOf(selector).map(([key, globs]) => {
      const exact = new Set(globs);
      const matchers = globs.filter(isGlob).map(textMatcher);
      return [key, (value) => exact.has(value) || matchers.some((matches) => matches(value))];
    });
    compiled.set(selector, tests);
  }
  return tests as readonly Test<Key>[];
}

function entriesOf<Key extends string>(selector: Selector<Key>): [Key, readonly string[]][] {
  return Object.entries(selector).filter(([, globs]) => globs) as [Key, readonly string[]][];
}

function passes<D, Key extends string>(
  rules: Pick<Rules<D, Key>, "valuesOf">,
  [key, matches]: Test<Key>,
  device: D,
): boolean | undefined {
  const values = rules.valuesOf(device, key);
  return typeof values === "string" ? matches(values) : values?.some(matches);
}

/**
 * Whether a device meets one of the selectors. Undefined if that rests on a value that is not
 * known.
 */
export function meets<D, Key extends string>(
  rules: Pick<Rules<D, Key>, "valuesOf">,
  selectors: readonly Selector<Key>[] | undefined,
  device: D,
): boolean | undefined {
  let best: false | undefined = false;
  for (const selector of selectors ?? []) {
    const verdict = meetsOne(rules, selector, device);
    if (verdict) return true;
    if (verdict === undefined) best = undefined;
  }
  return best;
}

/** One key that fails settles it, even if another is not known. */
function meetsOne<D, Key extends string>(
  rules: Pick<Rules<D, Key>, "valuesOf">,
  selector: Selector<Key>,
  device: D,
): boolean | undefined {
  let verdict: true | undefined = true;
  for (const test of testsOf(selector)) {
    const passed = passes(rules, test, device);
    if (passed === false) return false;
    if (passed === undefined) verdict = undefined;
  }
  return verdict;
}

/** Whether a device is, or may be, among those that are selected and not excluded. */
export function isSelected<D, Key extends string>(
  rules: Rules<D, Key>,
  { selectors, exclude }: Selection<Key>,
  device: D,
): boolean {
  return meets(rules, selectors, device) !== false && !meets(rules, exclude, device);
}

/** The reason for a device that `exclude` leaves out. */
export const EXCLUDED = "exclude leaves it out";

/** The reason for a device that is above or below one that is excluded. */
export const OVERLAPS_EXCLUDED = "it gives access to a device that exclude leaves out";

/** What {@linkcode select} found. */
export interface Selected<D> {
  readonly devices: readonly D[];
  /**
   * What is excluded or unreadable, the selectors that match nothing, and what they nearly match.
   */
  readonly misses: readonly Miss[];
}

/** The devices that are, or may be, selected and not excluded. */
export function select<D, Key extends string>(
  candidates: Candidates<D>,
  rules: Rules<D, Key>,
  { selectors, exclude }: Selection<Key>,
  find = (test: (device: D) => boolean): D[] => candidates.devices(test),
): Selected<D> {
  const matches = find((device) => meets(rules, selectors, device) !== false);
  const excluded = new Set(exclude && matches.filter((device) => meets(rules, exclude, device)));
  const unmet = selectors.flatMap((selector) => unmetParts(rules, selector, matches));
  const misses = [
    ...[...excluded].map((device) => ({ subject: rules.subject(device), reason: EXCLUDED })),
    ...unreadableMisses(candidates, rules.bus),
    ...unmet.map((selector) => ({ subject: described(selector), reason: rules.none })),
    ...unmet.length > 0 ? nearMisses(candidates, rules, { unmet, matches }) : [],
  ];
  return { devices: excluded.size > 0 ? matches.filter((d) => !excluded.has(d)) : matches, misses };
}

/**
 * What a selector asks for that is not there. A selector that names no one device is a mere
 * alternative, as for a Coral before and after its firmware loads, and any match makes up for it.
 */
function unmetParts<D, Key extends string>(
  rules: Rules<D, Key>,
  selector: Selector<Key>,
  matches: readonly D[],
): Selector<Key>[] {
  const key = rules.naming.find((key) => selector[key]?.every((glob) => !isGlob(glob)));
  if (key === undefined) return matches.length === 0 ? [selector] : [];
  const values = matches.map((device) => rules.valuesOf(device, key));
  const present = new Set(values.flat());
  // A device whose value is not known may be any of those that are named.
  if (present.has(undefined)) return [];
  const absent = selector[key]?.filter((name) => !present.has(name)) ?? [];
  return absent.map((name) => ({ ...selector, [key]: [name] }));
}

/**
 * The few devices that come closest to the selectors that match nothing, each with how it differs.
 */
function nearMisses<D, Key extends string>(
  candidates: Candidates<D>,
  rules: Rules<D, Key>,
  { unmet, matches }: { unmet: readonly Selector<Key>[]; matches: readonly D[] },
): Miss[] {
  const keysThat = (result: boolean, selector: Selector<Key>, device: D): Key[] =>
    testsOf(selector).filter((test) => passes(rules, test, device) === result).map(([key]) => key);
  const known = new Set(matches);
  const near = unmet.slice(0, MAX_NEAR).flatMap((selector) =>
    candidates.devices((device) => rules.isNear(device, keysThat(true, selector, device)))
      .filter((device) => !known.has(device)).map((device) => {
        const passed = keysThat(true, selector, device);
        const named = passed.some((key) => rules.naming.includes(key));
        return { device, passed, named, failed: keysThat(false, selector, device) };
      })
  ).filter(({ failed }) => failed.length > 0).sort((a, b) => b.passed.length - a.passed.length);
  // The device that a selector names says more than any number of others of the same make.
  const telling = near.some(({ named }) => named) ? near.filter(({ named }) => named) : near;
  const shown = telling.slice(0, MAX_NEAR)
    .filter(({ device }, i, all) => all.findIndex((other) => other.device === device) === i);
  return shown.map(({ device, passed, failed }) => {
    const differences = failed.map((key) => {
      const [value] = [rules.valuesOf(device, key) ?? []].flat();
      return value === undefined ? `it has no ${word(key)}` : `the ${word(key)} is ${plain(value)}`;
    });
    const verb = passed.length === 1 ? "matches" : "match";
    const preface = passed.length > 0 ? `${passed.map(word).join(" and ")} ${verb}, but ` : "";
    const reason = preface + differences.join(" and ");
    return { subject: rules.subject(device), reason, minor: true };
  });
}

/** A miss for each device that cannot be read. `label` is what a miss calls the bus. */
function unreadableMisses<D>(candidates: Candidates<D>, label: string): Miss[] {
  return [...candidates.unreadable()].map(([name, error]) => (
    { subject: `${label} ${name}`, reason: `it cannot be read: ${error}`, unsure: true }
  ));
}

function described<Key extends string>(selector: Selector<Key>): string {
  return entriesOf(selector).map(([key, globs]) => `${word(key)} ${globs.map(plain).join(" or ")}`)
    .join(", ");
}

function word(key: string): string {
  return key.replace(/^attributes\//, "");
}

function plain(text: string): string {
  return /^[\w.:*/-]+$/.test(text) ? text : quote(text);
}
