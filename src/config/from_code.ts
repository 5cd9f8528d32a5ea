// Turns a config that a program wrote as an object into the values that the config's reader takes,
// in which every scalar is text.

import { isMapping, type Mapping, type Value } from "./values.ts";

/**
 * The keys whose values may be numbers. Any other must be text, since a number has lost how it was
 * written: the vendor ID 0x0403 would be read as "1027".
 */
const NUMBERS = ["count", "owner"];

/**
 * Some data as the config's reader takes it.
 *
 * @param key The key that the data is under.
 * @throws If it has a function, an object such as a Map, or a number that should be text.
 */
export function asValue(data: unknown, key = ""): Value {
  if (Array.isArray(data)) return data.map((item) => asValue(item, key));
  if (isMapping(data)) {
    if (!isObject(data)) throw new Error(`${key} cannot be a ${classOf(data)}`);
    const entries = Object.entries(data).filter(([, value]) => value !== undefined);
    const values = Object.fromEntries(entries.map(([key, value]) => [key, asValue(value, key)]));
    return Object.assign(Object.create(null), values);
  }
  if (typeof data === "function") throw new Error(`${key} cannot be a function`);
  if (typeof data === "number" && !NUMBERS.includes(key)) {
    throw new Error(
      `write ${key}: ${data} as text, since a number does not show whether it was in hex`,
    );
  }
  return data === null ? null : String(data);
}

/**
 * Whether something keeps its content in its keys. A Map or a RegExp would otherwise pass for an
 * empty mapping.
 */
export function isObject(data: unknown): data is Mapping {
  return isMapping(data) && ["Object", "Module"].includes(classOf(data));
}

function classOf(data: unknown): string {
  return Object.prototype.toString.call(data).slice("[object ".length, -1);
}
