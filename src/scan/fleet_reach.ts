// Says what one node's selector would select on another. A selector for a USB stick's model may
// also match the stick that is another node's console, for example. Only that node's report, its
// `scan --json`, is known. It does not have all that a selector can ask about, so whatever it
// cannot rule out counts as selected.

import { meets, type Rules } from "../kinds/select.ts";
import { type Entry, type Keys, type Part, type Value, withLists } from "./entry.ts";
import type { Kind } from "./fleet_pools.ts";
import { ABOUT_HUBS } from "./knowledge.ts";

/** A piece of hardware, in the entry that a node's scan has for it. */
interface Found {
  readonly entry: Entry;
  readonly part: Part;
}

type Test = (found: Found) => boolean;

type Values = ReturnType<Rules<Found, string>["valuesOf"]>;

/** The keys of a selector that name a place in one machine, and mean something else in another. */
const PLACE_KEYS = ["address", "physfn", "port"];
/** A link of udev's. A report does not say where those lead. */
const LINK = /\/by-(id|path)\//;

/** Whether a selector or a path goes by where the hardware is, and not by what it is. */
export function namesPlace(selector: Value): boolean {
  if (typeof selector === "string") return LINK.test(selector);
  return PLACE_KEYS.some((key) => Object.hasOwn(selector as Keys, key));
}

/**
 * A test for the hardware that a selector may select.
 *
 * @param known The hardware that it was written for.
 */
export function maySelect(kind: Kind, selector: Value, known: readonly Part[]): Test {
  if (typeof selector === "string") {
    return ({ entry: { shared = [] }, part: { nodes } }) =>
      LINK.test(selector) || nodes.includes(selector) || shared.includes(selector);
  }
  const verdict = judge(selector as Keys, valuesOf);
  if (kind !== "sysfs") {
    const bus = kind === "vfio" ? "pci" : kind;
    return (found) => found.part.bus === bus && !isHub(found) && verdict(found) !== false;
  }
  // Scan lists some device files without the hardware behind them, which may then be the selected
  // one.
  const stemOf = (path: string): string => path.replace(/\d+/g, "");
  const stems = new Set(known.flatMap(({ nodes }) => nodes.map(stemOf)));
  return (found) =>
    found.part.bus === undefined
      ? found.part.nodes.some((path) => stems.has(stemOf(path)))
      : verdict(found) !== false;
}

/** A test for the USB devices that a selector surely selects. */
export function surelySelects(selector: Keys): Test {
  const verdict = judge(
    selector,
    (found, key) => key === "name" ? found.part.label?.toLowerCase() : valuesOf(found, key),
  );
  return (found) => verdict(found) === true;
}

/**
 * Applies a selector as the daemon does. Undefined if the answer rests on a value that is not
 * known.
 */
function judge(
  { attributes: _unknown, ...selector }: Keys,
  valuesOf: (found: Found, key: string) => Values,
): (found: Found) => boolean | undefined {
  const selectors = [withLists(selector)];
  return (found) => meets({ valuesOf }, selectors, found);
}

/** Undefined if the report does not tell, and an empty list if the hardware has no such value. */
function valuesOf({ entry, part }: Found, key: string): Values {
  // Hardware that got no resource may have been unreadable, so a value that it lacks is unknown.
  const none = entry.name === undefined ? undefined : [];
  switch (key) {
    case "vendor":
      return part.id?.split(":")[0];
    case "product":
    case "device":
      return part.id?.split(":")[1];
    case "serial":
      return part.serial ?? none;
    case "driver":
      return part.bus === "pci" && part.id ? part.driver ?? [] : undefined;
    case "subsystem":
      return part.bus;
    case "address":
      return part.address;
    case "name":
      return part.bus === "usb" ? namesIn(part.label) ?? none : part.address;
    case "type":
      return (entry.config?.mdev as Keys | undefined)?.type as Values;
    default:
      return undefined;
  }
}

/**
 * `name` also matches the product without its maker, and a label does not show where that begins.
 */
function namesIn(label: string | undefined): string[] | undefined {
  return label?.toLowerCase().split(" ").map((_, i, words) => words.slice(i).join(" "));
}

/** `usb` never selects a hub. */
function isHub({ entry }: Found): boolean {
  return Object.values(ABOUT_HUBS).includes(entry.about);
}
