// Validators for the kinds of value that the formats share. Each takes text as it was typed, so
// that `0403` is never read as a number first. config.schema.json is generated from the same
// validators.

import * as v from "valibot";
import { messageOf } from "../core/errors.ts";
import { parseGlob } from "../core/glob.ts";
import { normalize } from "../core/paths.ts";
import { isMapping } from "./document.ts";
import { shown, unknownKey } from "./problems.ts";

/** The top-level keys that mean nothing, so that a writer's YAML anchors have a home. */
export const EXTENSION_KEY = /^x-/;

/** A validator that gives a `T`. */
export type Field<T> = v.GenericSchema<unknown, T>;

function expected(what: string): (issue: { input: unknown }) => string {
  return ({ input }) => {
    if (typeof input === "string") return `expected ${what}, not ${shown(input)}`;
    if (input === null) return `expected ${what}, but it is empty`;
    return `expected ${what}, not a ${Array.isArray(input) ? "list" : "mapping"}`;
  };
}

/**
 * A single value.
 *
 * @param parse Returns undefined if the text is not `what`, or throws to give its own reason.
 * @param json Its JSON Schema, by which an editor checks it. Editors read `0403` as a number.
 */
export function scalar<T>(
  what: string,
  parse: (text: string) => T | undefined,
  json: Record<string, unknown> = { type: "string" },
): Field<T> {
  return v.pipe(
    v.string(expected(what)),
    v.metadata({ json }),
    v.rawTransform(({ dataset: { value }, addIssue, NEVER }) => {
      try {
        const parsed = parse(value);
        if (parsed !== undefined) return parsed;
        addIssue({ message: expected(what) });
      } catch (error) {
        addIssue({ message: messageOf(error) });
      }
      return NEVER;
    }),
  );
}

/** A mapping in which other keys than `entries` are let through, for the caller to judge. */
export function looseMapping<Entries extends v.ObjectEntries>(
  entries: Entries,
): Field<v.InferOutput<v.ObjectSchema<Entries, undefined>>> {
  const wrong = expected(`a mapping with the keys ${Object.keys(entries).join(", ")}`);
  const object = v.object(entries, (issue) => `The key ${issue.expected} is missing`);
  return v.lazy((input) => input === undefined || isMapping(input) ? object : v.never(wrong));
}

/** A mapping with these keys and no others, apart from those that are `ignored`. */
export function mapping<Entries extends v.ObjectEntries>(
  entries: Entries,
  ignored?: RegExp,
): Field<v.InferOutput<v.ObjectSchema<Entries, undefined>>> {
  const known = Object.keys(entries), loose = looseMapping(entries);
  return v.lazy((input) => {
    const unknown = Object.keys(isMapping(input) ? input : {})
      .filter((key) => !known.includes(key) && !ignored?.test(key));
    if (unknown.length === 0) return loose;
    return v.pipe(
      loose,
      v.rawCheck(({ addIssue }) => {
        for (const key of unknown) {
          const step = { type: "unknown", origin: "key", input, key, value: key } as const;
          addIssue({ message: unknownKey(key, known), path: [step] });
        }
      }),
    );
  });
}

/** A key that may be left out, with its line of help for editors. */
export function key<T>(schema: Field<T>, help: string): v.OptionalSchema<Field<T>, undefined> {
  return v.optional(v.pipe(schema, v.description(help)));
}

/**
 * A mapping whose keys the writer chooses.
 *
 * @param lacks Returns undefined for a good key, and otherwise what a key should be.
 */
export function record<T>(
  lacks: (key: string) => string | undefined,
  value: Field<T>,
  what: string,
): Field<Record<string, T>> {
  const name = v.pipe(
    v.string(),
    v.check((key) => !lacks(key), ({ input }) => `${shown(input)} is not ${lacks(input)}`),
  );
  return v.lazy((input) => {
    if (input !== undefined && !isMapping(input)) return v.never(expected(what));
    // valibot would drop these keys in silence.
    const lost = ["__proto__", "constructor", "prototype"].find((key) => input && key in input);
    return lost ? v.never(`a key cannot be named ${lost}`) : v.record(name, value);
  });
}

export function list<T>(item: Field<T>): Field<T[]> {
  return v.array(item, expected("a list"));
}

/** One item, or a list of at least one. */
export function oneOrMore<T>(item: Field<T>): Field<T[]> {
  const many = v.pipe(list(item), v.minLength(1, "the list is empty"));
  const one = v.pipe(item, v.transform((value) => [value]));
  return either(Array.isArray, many, one);
}

/** Picks a validator by the shape of the input, so that errors are those of the one meant. */
export function either<A, B>(
  test: (input: unknown) => boolean,
  yes: Field<A>,
  no: Field<B>,
): Field<A | B> {
  // The JSON Schema is made with no input, and then shows both.
  return v.lazy((input) => input === undefined ? v.union([no, yes]) : test(input) ? yes : no);
}

export function choice<const T extends string>(...options: T[]): Field<T> {
  const parse = (text: string) => options.find((option) => option === text.trim().toLowerCase());
  return scalar(options.join(" or "), parse, { enum: options });
}

export function wholeNumber(least: number, most: number): Field<number> {
  return scalar(`a whole number from ${least} to ${most}`, (text) => {
    const value = /\d/.test(text) ? Number(text.replaceAll("_", "")) : NaN;
    return Number.isInteger(value) && value >= least && value <= most ? value : undefined;
  }, { type: "integer", minimum: least, maximum: most });
}

export const TEXT_OR_NUMBER = { type: ["string", "number"] };

export const text: Field<string> = scalar("text", (text) => text, {
  type: ["string", "number", "boolean"],
});

export const boolean: Field<boolean> = scalar("true or false", (text) => {
  if (/^(true|yes|y|on)$/i.test(text.trim())) return true;
  return /^(false|no|n|off)$/i.test(text.trim()) ? false : undefined;
}, { type: "boolean" });

/** A vendor, product or device ID, as four lower-case hex digits. */
export function parseHexId(text: string): string | undefined {
  return /^(?:0x)?0*([\da-f]{1,4})$/.exec(text.trim().toLowerCase())?.[1]?.padStart(4, "0");
}

export const hexId: Field<string> = scalar("four hex digits", parseHexId, TEXT_OR_NUMBER);

export function parsePermissions(text: string): string | undefined {
  const letters = text.trim().toLowerCase();
  return /^[rwm]+$/.test(letters) ? [...new Set(letters)].join("") : undefined;
}

export const permissions: Field<string> = scalar('letters from "rwm"', parsePermissions, {
  type: "string",
  pattern: "^[rwm]{1,3}$",
});

/**
 * Whether text is lower-case letters, digits and inner dashes, in parts that are joined by dots.
 */
export function isDnsName(text: string): boolean {
  return text.split(".").every((label) => /^[a-z\d]([a-z\d-]*[a-z\d])?$/.test(label));
}

/** An absolute path, trimmed but otherwise as it was typed. */
export function parsePath(text: string): string | undefined {
  return /^\/\P{Cc}{0,4000}$/u.test(text.trim()) ? text.trim() : undefined;
}

/** An absolute glob, normalized. Throws if it is malformed. */
export function parsePattern(text: string): string | undefined {
  const path = parsePath(text);
  if (path !== undefined) parseGlob(path);
  return path && normalize(path);
}

/** A glob with the shell's `[!a]` spelt as Go spells it. */
export function shellClasses(glob: string): string {
  return glob.replace(/\\.|\[!/gs, (found) => found === "[!" ? "[^" : found);
}
