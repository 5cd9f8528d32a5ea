// Checks what an author has given to `run`, and takes it apart: the hooks stay functions, and all
// else becomes a config for the daemon's own reader. Types catch a slip only in TypeScript, so it
// is done here too.

import type { ProgramConfig } from "../config/config.ts";
import { RESOURCE_KEYS } from "../config/formats/native_schema.ts";
import { asValue, isObject } from "../config/from_code.ts";
import { loadConfig } from "../config/load.ts";
import { unknownKey } from "../config/problems.ts";
import type { Mapping } from "../config/values.ts";
import type { Device } from "../core/device.ts";
import { messageOf, quote } from "../core/errors.ts";
import type { DaemonConfig, HookName, OwnResource, ResourceHooks } from "./types.ts";

const HOOKS: readonly HookName[] = ["health", "release", "prefer", "allocate", "preStart"];
const CODE_KEYS: readonly string[] = [...HOOKS, "devices", "healthEveryMs", "timeoutsMs"];

/** The part of a resource that is code. */
export type ResourceCode = ResourceHooks<Device> & Partial<Pick<OwnResource, "devices">>;

/** An author's config, checked. */
export interface Program {
  readonly config: ProgramConfig;
  /** Each resource's code, by its key under `resources`. */
  readonly code: ReadonlyMap<string, ResourceCode>;
}

/**
 * Reads an author's config.
 *
 * @throws {TypeError} With the resource and what is wrong with it.
 */
export function readProgram<D extends Device>(given: DaemonConfig<D>): Program {
  if (!isObject(given) || !isObject(given.resources)) {
    throw new TypeError("Cannot run: the config must be an object with resources");
  }
  const { resources, ...top } = given;
  const code = new Map<string, ResourceCode>();
  const all = Object.entries(resources).map(([key, resource]) =>
    checked(`the resource ${quote(key)}`, () => {
      const members = membersOf(resource);
      code.set(key, members);
      return [key, readResource(key, members)] as const;
    })
  );
  return checked("the config", () => {
    const config = { top: withDriver(asValue(top) as Mapping), resources: new Map(all) };
    // The domain may come later, from `--domain`, so a stand-in is used for this check.
    const domain = top.domain === undefined ? "example.com" : undefined;
    loadConfig({ program: config, domain, env: {}, anyNode: true });
    return { config, code };
  });
}

/**
 * Names the DRA driver after the program's domain, unless the program names it. Two drivers of one
 * name cannot run on a node, so the default cannot be nodeplug's own.
 */
function withDriver(top: Mapping): Mapping {
  return typeof top.domain === "string" ? { driver: top.domain, ...top } : top;
}

/**
 * A resource may be an instance of a class. Its hooks are then inherited, and need their `this`.
 */
function membersOf(resource: unknown): Readonly<Record<string, unknown>> {
  if (!isObject(resource)) throw new Error("it must be an object");
  const keys = Object.keys(resource);
  for (let from = Object.getPrototypeOf(resource); from; from = Object.getPrototypeOf(from)) {
    keys.push(...Object.getOwnPropertyNames(from).filter((key) => !(key in Object.prototype)));
  }
  return Object.fromEntries(keys.map((key) => {
    const member: unknown = resource[key];
    return [key, typeof member === "function" ? member.bind(resource) : member];
  }));
}

function readResource(key: string, resource: Readonly<Record<string, unknown>>) {
  const known = [...RESOURCE_KEYS, ...CODE_KEYS];
  const unknown = Object.keys(resource).find((key) => !known.includes(key));
  if (unknown !== undefined) throw new Error(unknownKey(unknown, known));
  const code: ResourceCode = resource;
  checkCode(code);

  const keys = asValue(
    Object.fromEntries(Object.entries(resource).filter(([key]) => !CODE_KEYS.includes(key))),
  ) as Mapping;
  const hasCode = code.devices !== undefined || HOOKS.some((hook) => code[hook]);
  const hooks = hasCode ? { key, release: code.release ? true as const : undefined } : undefined;
  const own = { keys, hooks, hasDevices: code.devices !== undefined };
  // The reader's messages give a position and not a name, so each resource is first read alone.
  const program = { top: { domain: "example.com" }, resources: new Map([[key, own]]) };
  loadConfig({ program, env: {}, anyNode: true });
  return own;
}

function checkCode(code: ResourceCode): void {
  const notCallable = HOOKS.find((hook) => !["function", "undefined"].includes(typeof code[hook]));
  if (notCallable) throw new Error(`${notCallable} must be a function`);
  const { devices, healthEveryMs, timeoutsMs = {} } = code;
  if (devices !== undefined && !isSource(devices)) {
    throw new Error("devices must be an array, an async iterable, a stream or a function");
  }
  if (!isObject(timeoutsMs)) {
    throw new Error("timeoutsMs must give each time by its hook, as in { release: 60000 }");
  }
  const unknown = Object.keys(timeoutsMs).find((hook) => !HOOKS.includes(hook as HookName));
  if (unknown !== undefined) throw new Error(`timeoutsMs: ${unknownKey(unknown, HOOKS)}`);
  for (const [name, ms] of Object.entries({ healthEveryMs, ...timeoutsMs })) {
    if (ms === undefined || (typeof ms === "number" && ms > 0)) continue;
    throw new Error(`the time for ${name} must be a number of milliseconds above 0`);
  }
}

function isSource(devices: unknown): boolean {
  return Array.isArray(devices) || typeof devices === "function" ||
    [Symbol.asyncIterator, "getReader", "then"].some((key) => key in Object(devices));
}

/** Does some reading of a config, and says of any failure `what` was being read. */
export function checked<T>(what: string, work: () => T): T {
  try {
    return work();
  } catch (cause) {
    const problems = messageOf(cause).replaceAll("\n", ". ");
    throw new TypeError(`Cannot run ${what}: ${problems}`, { cause });
  }
}
