import { quote } from "../core/errors.ts";
import type { Bus } from "../host/bus.ts";
import type { Miss } from "../model/hardware.ts";

/** Near misses that are named for one selector. More would bury the cause. */
const MAX_NEAR = 3;

type Selector<Key extends string> = { readonly [K in Key]?: string | undefined };

/** How selectors apply to the devices of one bus. */
export interface Rules<D, Key extends string> {
  /** What a miss calls the bus, such as "USB". */
  readonly bus: string;
  /** The reason for a selector that matches nothing. */
  readonly none: string;
  /** Whether a device has the wanted value. Undefined means that it may have. */
  passes(device: D, key: Key, wanted: string): boolean | undefined;
  /** Whether a device that passes these keys, and fails others, may be the one that was meant. */
  isNear(device: D, passed: readonly Key[]): boolean;
  valueOf(device: D, key: Key): string | undefined;
  subject(device: D): string;
}

/** Whether a device meets, or may meet, all the keys of a selector. */
export function meets<D, Key extends string>(
  rules: Rules<D, Key>,
  selector: Selector<Key>,
  device: D,
): boolean {
  for (const key in selector) {
    const wanted = selector[key];
    if (wanted !== undefined && rules.passes(device, key, wanted) === false) return false;
  }
  return true;
}

/** Options for {@linkcode select}. */
export interface SelectOptions<D extends { name: string }, Key extends string> {
  readonly rules: Rules<D, Key>;
  readonly selectors: readonly Selector<Key>[];
  /** Is given the selectors that match nothing, what they nearly match, and unreadable devices. */
  readonly misses: Miss[];
  /** Stands in for the bus's own `devices`. */
  readonly find?: (test: (device: D) => boolean) => D[];
}

/** The devices that meet any of the selectors. */
export function select<D extends { name: string }, Key extends string>(
  bus: Bus<D>,
  { rules, selectors, misses, find = (test) => bus.devices(test) }: SelectOptions<D, Key>,
): D[] {
  const matches = find((device) => selectors.some((selector) => meets(rules, selector, device)));
  misses.push(...unreadableMisses(bus, rules.bus));
  for (const selector of selectors) {
    if (matches.some((device) => meets(rules, selector, device))) continue;
    const entries = Object.entries(selector).filter(([, wanted]) => wanted) as [Key, string][];
    const keysThat = (result: boolean, device: D): Key[] =>
      entries.filter(([key, wanted]) => rules.passes(device, key, wanted) === result)
        .map(([key]) => key);
    const subject = entries.map(([key, wanted]) => `${key} ${plain(wanted)}`).join(", ");
    misses.push({ subject, reason: rules.none });

    const near = bus.devices((device) => rules.isNear(device, keysThat(true, device)))
      .filter((device) => !matches.includes(device) && keysThat(false, device).length > 0)
      .map((device) => ({ device, passed: keysThat(true, device) }))
      .sort((a, b) => b.passed.length - a.passed.length);
    for (const { device, passed } of near.slice(0, MAX_NEAR)) {
      const differences = keysThat(false, device).map((key) => {
        const value = rules.valueOf(device, key);
        return value === undefined ? `it has no ${key}` : `the ${key} is ${plain(value)}`;
      });
      const verb = passed.length === 1 ? "matches" : "match";
      const reason = `${passed.join(" and ")} ${verb}, but ${differences.join(" and ")}`;
      misses.push({ subject: rules.subject(device), reason });
    }
  }
  return matches;
}

/** A miss for each device that cannot be read. `label` is what a miss calls the bus. */
export function unreadableMisses<D extends { name: string }>(bus: Bus<D>, label: string): Miss[] {
  return [...bus.unreadable()].map(([name, error]) => (
    { subject: `${label} ${name}`, reason: `it cannot be read: ${error}` }
  ));
}

function plain(text: string): string {
  return /^[\w.:-]+$/.test(text) ? text : quote(text);
}
