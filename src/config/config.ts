// What reading a config gives, and what it takes besides the text. Every format, nodeplug's own and
// those of four other plugins, is translated to these types, so the rest of the daemon reads none.

import type { Rules } from "../model/rules.ts";
import type { HookSpec, ResourceSpec } from "../model/spec.ts";
import type { Mapping } from "./values.ts";
import type { Variant } from "./variants.ts";

/** Options that generic-device-plugin also takes from its file and its environment. */
type Settings = {
  readonly [Key in "listen" | "log-level" | "plugin-directory"]?: string | undefined;
};

/** A config of any format, translated. */
export interface Config {
  readonly resources: readonly ResourceSpec[];
  /**
   * Patterns that make a resource of each matching path in /dev. Only smarter-device-manager's
   * format has them.
   */
  readonly rules?: Rules;
  /** Resources that are not for this node. */
  readonly skipped?: readonly { readonly name: string; readonly reason: string }[];
  /** What is odd but harmless, each with its position. */
  readonly warnings?: readonly string[];
  /**
   * A warning about the config as a whole, such as that it relies on a default that has changed.
   */
  readonly caution?: string | undefined;
  /**
   * Each resource's variants, if the config is in nodeplug's format and was read with `anyNode`.
   * `resources` then has the first of each.
   */
  readonly variants?: readonly (readonly Variant[])[];
  /** Set if the node's runtime is known to have CDI on. */
  readonly hasCdi?: boolean | undefined;
  /** Values for the options that no flag sets. */
  readonly settings?: Settings;
}

/**
 * The policy that all other plugins' formats share. As under those plugins, two resources may have
 * the same device, nothing is checked before a container starts, and no NODEPLUG_ variable is set.
 */
export const OTHER_PLUGIN = {
  ids: "name",
  guarded: false,
  startCheck: false,
  ownVariable: false,
} as const;

/**
 * The config that a program has given to `run`. A file may add to it, and replace any of its keys.
 */
export interface ProgramConfig {
  /** Its keys beside `resources`. */
  readonly top: Mapping;
  readonly resources: ReadonlyMap<string, ProgramResource>;
}

/** One of a program's resources, without its code. */
interface ProgramResource {
  readonly keys: Mapping;
  readonly hooks: HookSpec | undefined;
  /** Whether the program lists its devices itself. */
  readonly hasDevices: boolean;
}

/** What a config is read against. */
export interface Surroundings {
  readonly program?: ProgramConfig | undefined;
  /** The `--domain` flag. */
  readonly domain?: string | undefined;
  /** Whether to read it for every node at once, and so keep what `onNodes` gives to other nodes. */
  readonly anyNode?: boolean;
  /** Whether the node's runtime is CRI-O, and CDI specs can be written for it. */
  readonly onCriO?: boolean;
  readonly env: Readonly<Record<string, string | undefined>>;
}

/** All that a person should be told of a config that loads. */
export function warningsOf({ warnings = [], caution }: Config): string[] {
  return [...caution ? [caution] : [], ...warnings];
}
