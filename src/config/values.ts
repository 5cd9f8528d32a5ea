// Builds plain values from the YAML parser's events, and records where each was written. Aliases
// can make a small text expand without bound, so the size is counted as they are expanded.

import { type Event, EVENT_ID, getScalarValue, SCALAR_STYLE } from "js-yaml";
import { MAX_ALIASES, MAX_DEPTH, MAX_ENTRIES, MAX_EXPANDED_TEXT, MAX_VALUES } from "./limits.ts";
import { shown } from "./problems.ts";
import { TOO_DEEP } from "./yaml.ts";

/** YAML as it was typed. Every scalar is text, so that `0403` and `1e10` stay what they are. */
export type Value = string | null | Value[] | Mapping;
export type Mapping = { [key: string]: Value };

/** Whether a value is a mapping. */
export function isMapping(value: unknown): value is Mapping {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

/** Where a list or a mapping is in the text. */
export interface Layout {
  readonly start: number;
  /** How many values it holds, with aliases expanded. */
  readonly size: number;
  /** Each entry's key and the offsets of its key and value, in the order of the text. */
  readonly entries: readonly Entry[];
}

interface Entry {
  readonly name: string | number;
  readonly key: number;
  readonly value: number;
}

/** Options for {@linkcode readValues}. */
interface ReadOptions {
  readonly text: string;
  /** Turns a key as it was typed into its proper spelling, for a format that ignores case. */
  readonly spell: (key: string) => string;
  /** Receives the layout of each list and mapping. */
  readonly layouts: WeakMap<object, Layout>;
  /** Is told a problem after which reading goes on. */
  readonly refuse: (offset: number, message: string) => void;
  readonly fail: (offset: number, message: string) => never;
}

/** Builds the value of the one document that is not empty, with aliases and merges expanded. */
export function readValues(events: readonly Event[], options: ReadOptions): Value {
  const { text, spell, layouts, refuse } = options;
  const anchors = new Map<string, { value: Value; values: number; characters: number }>();
  let next = 0, offset = 0, values = 0, characters = 0, aliases = 0;

  function fail(message: string, at = offset): never {
    return options.fail(at, message);
  }

  /** Where the next value starts. An empty one has no place, and takes the last that was seen. */
  const locate = (): number => offset = startOf(events[next]) ?? offset;

  /** Whether the collection that is being read, and has `count` entries so far, has another. */
  function hasMore(count: number): boolean {
    if (events[next]?.type === EVENT_ID.POP) {
      next++;
      return false;
    }
    if (count < MAX_ENTRIES) return true;
    fail(`A list or mapping has more than ${MAX_ENTRIES} entries`, locate());
  }

  function node(depth: number, isKey = false): Value {
    const start = locate(), event = events[next++], before = { values, characters };
    if (event === undefined || !("anchorStart" in event)) return null;
    if (depth > MAX_DEPTH) fail(TOO_DEEP);
    if (isKey && event.type !== EVENT_ID.SCALAR) fail("A key must be plain text");
    const name = text.slice(event.anchorStart, event.anchorEnd);
    let value: Value;
    if (event.type === EVENT_ID.ALIAS) {
      const anchor = anchors.get(name) ??
        fail(`No anchor ${shown(name)} comes before; quote text that starts with *`);
      if (++aliases > MAX_ALIASES) fail(`There are more than ${MAX_ALIASES} aliases`);
      values += anchor.values;
      characters += anchor.characters;
      value = anchor.value;
    } else if (event.type === EVENT_ID.SCALAR) {
      value = getScalarValue(text, event);
      characters += value.length;
      const plain = event.style === SCALAR_STYLE.PLAIN && event.tagStart < 0 && !isKey;
      if (plain && /^(null|Null|NULL|~|)$/.test(value)) value = null;
      if (!isKey) values++;
    } else {
      const entries: Entry[] = [];
      value = event.type === EVENT_ID.MAPPING ? mapping(entries, depth) : list(entries, depth);
      // A copy has none of the spare room of an array that grew.
      layouts.set(value, { start, size: ++values - before.values, entries: entries.slice() });
    }
    if (values > MAX_VALUES) {
      fail(`With its aliases expanded, it has more than ${MAX_VALUES} values`, start);
    }
    if (characters > MAX_EXPANDED_TEXT) {
      fail(`With its aliases expanded, it is larger than ${MAX_EXPANDED_TEXT / 1024} KiB`, start);
    }
    if (name !== "" && event.type !== EVENT_ID.ALIAS) {
      anchors.set(name, {
        value,
        values: values - before.values,
        characters: characters - before.characters,
      });
    }
    return value;
  }

  function list(entries: Entry[], depth: number): Value[] {
    const items = [];
    while (hasMore(items.length)) {
      entries.push({ name: items.length, key: locate(), value: offset });
      items.push(node(depth + 1));
    }
    return items.slice();
  }

  function mapping(entries: Entry[], depth: number): Mapping {
    const result: Mapping = Object.create(null);
    const placed = new Map<string | number, Entry>(), typed = new Set<string>();
    while (hasMore(placed.size)) {
      const key = locate(), name = spell(String(node(depth + 1, true)));
      const start = locate(), value = node(depth + 1);
      if (name === "<<") {
        for (const source of [value].flat()) {
          if (!isMapping(source)) fail("Only mappings can be merged", key);
          for (const entry of layouts.get(source)?.entries ?? []) {
            if (entry.name in result) continue;
            result[entry.name] = source[entry.name] ?? null;
            placed.set(entry.name, entry);
          }
        }
        continue;
      }
      if (typed.has(name)) refuse(key, `The key ${shown(name)} is given twice`);
      typed.add(name);
      result[name] = value;
      placed.set(name, { name, key, value: value === null ? key : start });
    }
    for (const entry of placed.values()) entries.push(entry);
    return result;
  }

  let root: Value = null;
  // Each document is an opening event, one value and a closing event.
  for (; next++ < events.length; next++) {
    const start = locate(), value = node(0);
    if (value === null || value === "") continue;
    if (root !== null) fail("A config is one YAML document, and a second starts here", start);
    root = value;
  }
  return root;
}

function startOf(event: Event | undefined): number | undefined {
  if (event?.type === EVENT_ID.ALIAS) return event.anchorStart - 1;
  if (event?.type !== EVENT_ID.SCALAR) return event && "start" in event ? event.start : undefined;
  if (event.valueStart < 0) return undefined;
  // The event's range leaves out the opening quote or the header of a block.
  return event.style === SCALAR_STYLE.PLAIN ? event.valueStart : event.valueStart - 1;
}
