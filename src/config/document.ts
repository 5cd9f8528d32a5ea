import * as v from "valibot";
import { isAlias, isMap, isScalar, type LineCounter, type ParsedNode } from "yaml";
import { MAX_ALIASES, MAX_CONFIG_BYTES, MAX_DEPTH, MAX_VALUES } from "./limits.ts";
import { ConfigError, type Problem, shown } from "./problems.ts";
import { parseYaml, TOO_DEEP } from "./yaml.ts";

/** YAML as it was typed. Every scalar is text, so that `0403` and `1e10` stay what they are. */
export type Value = string | null | Value[] | Mapping;
export type Mapping = { [key: string]: Value };

/** A place in a document: an entry of a mapping or list, or with no key the collection itself. */
export type Place = readonly [parent: unknown, key?: string | number, part?: "key" | "value"];

/** Whether a value is a mapping. */
export function isMapping(value: unknown): value is Mapping {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

interface Offsets {
  readonly start: number;
  readonly entries: Map<string | number, { key: number; value: number }>;
}

/** One YAML or JSON text, and the problems that have been found in it, each with its position. */
export class Document {
  readonly problems: Problem[] = [];
  readonly warnings: Problem[] = [];
  readonly #name: string;
  readonly #lines: LineCounter;
  readonly #root: ParsedNode | null;
  readonly #offsets = new WeakMap<object, Offsets>();

  /** @throws {ConfigError} If the text is not one YAML document. */
  constructor(name: string, text: string) {
    this.#name = name;
    if (text.length > MAX_CONFIG_BYTES) throw tooLarge(name);
    const { roots: [first, second], errors, lines } = parseYaml(text);
    this.#lines = lines;
    if (errors.length > 0) {
      throw new ConfigError(errors.map(({ offset, message }) => this.#problem(offset, message)));
    }
    if (second) this.#fail(second, "A config is one YAML document, and a second starts here");
    this.#root = first ?? null;
  }

  /**
   * The content, with aliases and merges expanded.
   *
   * @param spell Gives the key under which a typed key is filed.
   */
  read(spell: (key: string) => string = (key) => key): Value {
    const anchors = new Map<string, { value: Value; size: number }>();
    let values = 0, aliases = 0;

    const convert = (node: ParsedNode | null, depth: number): Value => {
      if (node === null) return null;
      if (depth > MAX_DEPTH) this.#fail(node, TOO_DEEP);
      const before = values;
      let value: Value;
      if (isAlias(node)) {
        const anchor = anchors.get(node.source) ??
          this.#fail(
            node,
            `No anchor ${shown(node.source)} comes before; quote text that starts with *`,
          );
        if (++aliases > MAX_ALIASES) this.#fail(node, `There are more than ${MAX_ALIASES} aliases`);
        values += anchor.size;
        value = anchor.value;
      } else if (isScalar(node)) {
        const text = String(node.value ?? "");
        value = node.type === "PLAIN" && !node.tag && /^(null|Null|NULL|~|)$/.test(text)
          ? null
          : text;
      } else {
        const entries: Offsets["entries"] = new Map();
        value = isMap(node) ? toMapping(node.items, entries, depth) : node.items.map((item, i) => {
          entries.set(i, { key: item.range[0], value: item.range[0] });
          return convert(item, depth + 1);
        });
        this.#offsets.set(value, { start: node.range[0], entries });
      }
      if (++values > MAX_VALUES) {
        this.#fail(node, `With its aliases expanded, it has more than ${MAX_VALUES} values`);
      }
      if (!isAlias(node) && node.anchor) anchors.set(node.anchor, { value, size: values - before });
      return value;
    };

    const toMapping = (
      pairs: readonly { key: ParsedNode; value: ParsedNode | null }[],
      entries: Offsets["entries"],
      depth: number,
    ): Mapping => {
      const mapping: Mapping = Object.create(null);
      const typed = new Set<string>();
      for (const pair of pairs) {
        if (!isScalar(pair.key)) this.#fail(pair.key, "A key must be plain text");
        const key = spell(String(pair.key.value ?? "")), value = convert(pair.value, depth + 1);
        if (key === "<<") {
          for (const source of [value].flat()) {
            if (!isMapping(source)) this.#fail(pair.key, "Only mappings can be merged");
            for (const [name, offsets] of this.#offsets.get(source)?.entries ?? []) {
              if (name in mapping) continue;
              mapping[name] = source[name] ?? null;
              entries.set(name, offsets);
            }
          }
          continue;
        }
        if (typed.has(key)) {
          this.problems.push(
            this.#problem(pair.key.range[0], `The key ${shown(key)} is given twice`),
          );
        }
        typed.add(key);
        mapping[key] = value;
        const start = pair.key.range[0];
        entries.set(key, { key: start, value: value === null ? start : pair.value?.range[0] ?? 0 });
      }
      return mapping;
    };
    return convert(this.#root, 0);
  }

  /** A mapping's keys as they were written. An object would put those that are numbers first. */
  keysOf(mapping: Mapping): string[] {
    return [...this.#offsets.get(mapping)?.entries.keys() ?? []].map(String);
  }

  /** Validates the value at `place`. If it is wrong, every reason goes to `problems`. */
  check<Schema extends v.GenericSchema>(
    schema: Schema,
    value: unknown,
    place: Place = [value],
  ): v.InferOutput<Schema> | undefined {
    const result = v.safeParse(schema, value);
    for (const { path = [], message } of result.issues ?? []) {
      // A value that stood for a list of one has steps in its path that are not in the text.
      const step = path.findLast(({ input }) => this.#offsets.has(input as object));
      const at: Place = step ? [step.input, step.key as string, step.origin] : place;
      const key = [place[1], ...path.map((step) => step.key)].findLast((k) =>
        typeof k === "string"
      );
      this.refuse(at, at[2] === "key" || key === undefined ? message : `${key}: ${message}`);
    }
    return result.success ? result.output : undefined;
  }

  refuse(place: Place, message: string): void {
    this.problems.push(this.#problem(this.#offsetOf(place), message));
  }

  warn(place: Place, message: string): void {
    this.warnings.push(this.#problem(this.#offsetOf(place), message));
  }

  #offsetOf([parent, key = "", part = "value"]: Place): number {
    const offsets = this.#offsets.get(parent as object);
    return offsets?.entries.get(key)?.[part] ?? offsets?.start ?? 0;
  }

  #problem(offset: number, message: string): Problem {
    const { line, col } = this.#lines.linePos(offset);
    return { where: `${this.#name}:${Math.max(line, 1)}:${Math.max(col, 1)}`, message, offset };
  }

  #fail(node: ParsedNode | null, message: string): never {
    throw new ConfigError([this.#problem(node?.range[0] ?? 0, message)]);
  }
}

/** The error for a config above the limit on size. */
export function tooLarge(where: string): ConfigError {
  const message = `The config is larger than the limit of ${MAX_CONFIG_BYTES / 1024} KiB`;
  return new ConfigError([{ where, message }]);
}
