// One YAML or JSON text while it is being read. It remembers where each value was written, so that
// a check can name the line and column of a problem. Problems are gathered, and the writer gets
// them all at once.

import type { Event } from "js-yaml";
import * as v from "valibot";
import { MAX_CONFIG_BYTES, MAX_PROBLEMS } from "./limits.ts";
import { ConfigError, type Problem, shown, unknownKey } from "./problems.ts";
import { isMapping, type Layout, type Mapping, readValues, type Value } from "./values.ts";
import { parseYaml, QUOTE_NEGATION } from "./yaml.ts";

export { isMapping, type Mapping, type Value } from "./values.ts";

/** A place in a document: an entry of a mapping or list, or with no key the collection itself. */
export type Place = readonly [parent: unknown, key?: string | number, part?: "key" | "value"];

/** One YAML or JSON text, and the problems that have been found in it, each with its position. */
export class Document {
  readonly problems: Problem[] = [];
  readonly warnings: Problem[] = [];
  readonly #name: string;
  readonly #text: string;
  readonly #events: readonly Event[];
  readonly #layouts = new WeakMap<object, Layout>();
  /** The last place that a line was counted for, since problems mostly come in order. */
  #counted = { offset: 0, line: 1 };

  /** @throws {ConfigError} If the text is not YAML. */
  constructor(name: string, text: string) {
    this.#name = name;
    if (text.length > MAX_CONFIG_BYTES) throw tooLarge(name);
    const parsed = parseYaml(text);
    this.#text = parsed.text;
    if ("error" in parsed) {
      const found = parsed.cause ? [parsed.cause, parsed.error] : [parsed.error];
      const problems = found.map(({ offset, message }) => this.#problem(offset, message));
      // Without their offsets they keep this order.
      throw new ConfigError(problems.map(({ where, message }) => ({ where, message })));
    }
    this.#events = parsed.events;
  }

  /**
   * The content, with aliases and merges expanded.
   *
   * @param spell Turns a key as it was typed into its proper spelling, for a format that ignores
   *   case.
   * @throws {ConfigError} If there is a second document, or the content passes a limit.
   */
  read(spell: (key: string) => string = (key) => key): Value {
    return readValues(this.#events, {
      text: this.#text,
      spell,
      layouts: this.#layouts,
      refuse: (offset, message) => this.#refuseAt(offset, message),
      fail: (offset, message) => {
        throw new ConfigError([this.#problem(offset, message)]);
      },
    });
  }

  /** A mapping's keys as they were written. An object would put those that are numbers first. */
  keysOf(mapping: Mapping): string[] {
    return this.#layouts.get(mapping)?.entries.map(({ name }) => String(name)) ?? [];
  }

  /** Gives `copy` the positions of `original`, and returns it. */
  standIn<T extends object>(original: T, copy: T): T {
    const layout = this.#layouts.get(original);
    if (layout) this.#layouts.set(copy, layout);
    return copy;
  }

  /**
   * Refuses each tag but YAML's own, such as `!!str`. A tag is no part of its value, so an unquoted
   * `!pi-0` would be read as nothing, and `! pi-0` as its very opposite.
   *
   * @throws {ConfigError} If there is one, since the problems that follow from it would only
   *   mislead.
   */
  refuseTags(): void {
    const before = this.problems.length;
    for (const event of this.#events) {
      if (!("tagStart" in event) || event.tagStart < 0) continue;
      const tag = this.#text.slice(event.tagStart, event.tagEnd);
      if (/^![!<]/.test(tag)) continue;
      this.#refuseAt(event.tagStart, `YAML reads ${shown(tag)} as a tag; ${QUOTE_NEGATION}`);
    }
    if (this.problems.length > before) throw new ConfigError(this.problems);
  }

  /** Validates the value at `place`. If it is wrong, every reason goes to `problems`. */
  check<Schema extends v.GenericSchema>(
    schema: Schema,
    value: unknown,
    place: Place = [value],
  ): v.InferOutput<Schema> | undefined {
    // Each issue takes about 1 KiB, so a very large value is checked up to its first.
    const abortEarly = (this.#layouts.get(value as object)?.size ?? 0) > MAX_PROBLEMS;
    const result = v.safeParse(schema, value, { abortEarly });
    for (const { path = [], message } of result.issues ?? []) {
      // A single value may stand for a list of one. The issue's path then has a step into that
      // list, which is not in the text, so the last step that has a position is used.
      const step = path.findLast(({ input }) => this.#layouts.has(input as object));
      const at: Place = step ? [step.input, step.key as string, step.origin] : place;
      const key = [place[1], ...path.map((step) => step.key)].findLast((k) =>
        typeof k === "string"
      );
      this.refuse(at, at[2] === "key" || key === undefined ? message : `${key}: ${message}`);
    }
    return result.success ? result.output : undefined;
  }

  /** @throws {ConfigError} Once there are too many problems to go on. */
  refuse(place: Place, message: string): void {
    this.#refuseAt(this.#offsetOf(place), message);
  }

  warn(place: Place, message: string): void {
    const room = MAX_PROBLEMS - this.warnings.length;
    if (room === 0) return;
    const text = room > 1 ? message : "Further warnings are left out";
    this.warnings.push(this.#problem(this.#offsetOf(place), text));
  }

  /** Warns of each key that is not known, for a format that passes over those. */
  warnOfOtherKeys(value: Value, known: readonly string[]): void {
    for (const key of isMapping(value) ? Object.keys(value) : []) {
      if (known.includes(key)) continue;
      this.warn([value, key, "key"], `${unknownKey(key, known)} (it is ignored)`);
    }
  }

  #refuseAt(offset: number, message: string): void {
    if (this.problems.length === MAX_PROBLEMS) {
      throw new ConfigError(this.problems, { partial: true });
    }
    this.problems.push(this.#problem(offset, message));
  }

  #offsetOf([parent, key = "", part = "value"]: Place): number {
    const layout = this.#layouts.get(parent as object);
    return layout?.entries.find(({ name }) => name === key)?.[part] ?? layout?.start ?? 0;
  }

  #problem(offset: number, message: string): Problem {
    const text = this.#text;
    let { offset: at, line } = this.#counted;
    while (at < offset) if (text[at++] === "\n") line++;
    while (at > offset) if (text[--at] === "\n") line--;
    this.#counted = { offset, line };
    const column = offset - text.slice(0, offset).lastIndexOf("\n");
    // Text with no name was made from a program's values, so a position in it would mean nothing to
    // anyone.
    return { where: this.#name && `${this.#name}:${line}:${column}`, message, offset };
  }
}

/** The error for a config above the limit on size. */
export function tooLarge(where: string): ConfigError {
  const message = `The config is larger than the limit of ${MAX_CONFIG_BYTES / 1024} KiB`;
  return new ConfigError([{ where, message }]);
}
