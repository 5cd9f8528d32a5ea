// Loads a config from a file, from flags or from a program. The format is told by the shape of the
// content, so another plugin's file works as it is. A config either loads whole, or is refused with
// every problem that was found.

import { InputError, quote } from "../core/errors.ts";
import { domainProblem } from "../core/names.ts";
import { nearest } from "../core/nearest.ts";
import { MAX_IDS, MAX_RESOURCES } from "../core/protocol.ts";
import type { ResourceSpec } from "../model/spec.ts";
import { lackUnderChart } from "./chart_needs.ts";
import type { Config, ProgramConfig, Surroundings } from "./config.ts";
import { Document, isMapping, type Mapping, type Value } from "./document.ts";
import { readGeneric } from "./formats/generic_device_plugin.ts";
import { readHostdev } from "./formats/hostdev.ts";
import type { readSmarter } from "./formats/smarter_device_manager.ts";
import { KINDS } from "./formats/native_checks.ts";
import { readNative } from "./formats/native.ts";
import { ConfigError, format, shown } from "./problems.ts";
import { specsByNode } from "./variants.ts";
import { readVfio } from "./formats/vfio_device_plugin.ts";

/** Everything that a config can come from. */
interface Inputs extends Surroundings {
  readonly file?: { readonly name: string; readonly text: string } | undefined;
  /** generic-device-plugin's `--device` flags. */
  readonly devices?: readonly string[] | undefined;
  /** k8s-hostdev-plugin's `--devs` flag. */
  readonly devs?: string | undefined;
  /**
   * Is called if the file is the one that the Helm chart mounts, and throws to refuse it. It comes
   * before the check of what the chart has given, since the keys that it asks for mend that too.
   */
  readonly checkChartFile?: (config: Config) => void;
}

/** The readers that are loaded only for a file in their format. */
interface LateReaders {
  readonly readSmarter?: typeof readSmarter;
}

/**
 * Tells the format by its shape, and translates it.
 *
 * @throws {InputError} With every problem that was found.
 */
export async function loadAnyConfig(inputs: Inputs): Promise<Config> {
  // smarter-device-manager's reader has an engine for regular expressions, which takes time and
  // memory. So it is loaded only once a file has turned out to be in that format.
  return load(inputs, {}) ??
    loadConfig(inputs, await import("./formats/smarter_device_manager.ts"));
}

/**
 * Like {@linkcode loadAnyConfig}, but synchronous. It reads smarter-device-manager's format only if
 * it is given that reader.
 */
export function loadConfig(inputs: Inputs, readers: LateReaders = {}): Config {
  const config = load(inputs, readers);
  if (config) return config;
  throw new TypeError("The reader of this format is not loaded: use loadAnyConfig");
}

/** Undefined if the format's reader is not among `readers`. */
function load(inputs: Inputs, readers: LateReaders): Config | undefined {
  const { domain, devs, devices = [] } = inputs;
  const problem = domain === undefined ? undefined : domainProblem(domain);
  if (problem) throw new InputError(`--domain: Cannot use ${shown(domain ?? "")}: ${problem}`);
  if (inputs.program && (devs !== undefined || devices.length > 0)) {
    throw new InputError(
      "This program has its own resources, and takes neither --device nor --devs",
    );
  }
  if (devs !== undefined) {
    if (inputs.file || devices.length > 0) {
      throw new InputError("--devs cannot be combined with --config or --device");
    }
    return readHostdev(devs);
  }

  const { name = "", text = inputs.program && textOf(inputs.program) } = inputs.file ?? {};
  const file = text === undefined ? undefined : new Document(name, text);
  const flags = devices.map((text, i) => new Document(`--device #${i + 1}`, text));
  const config = translate(file, flags, { ...inputs, ...readers });
  if (config === undefined) return undefined;
  for (const resources of config.variants ? specsByNode(config.variants) : [config.resources]) {
    checkLimits(resources);
  }
  const documents = file ? [file, ...flags] : flags;
  const problems = documents.flatMap(({ problems }) => problems);
  if (problems.length > 0) throw new ConfigError(problems);
  const warnings = documents.flatMap(({ warnings }) => format(warnings));

  const isCharts = inputs.file && inputs.file.name === inputs.env.NODEPLUG_CHART_CONFIG;
  if (isCharts) inputs.checkChartFile?.(config);
  const lack = isCharts ? lackUnderChart(config, inputs.env) : undefined;
  // `validate` reads with `anyNode`, so the chart's Job fails and stops the installation. A daemon
  // only warns, and serves what it can.
  if (lack?.isCertain && inputs.anyNode) throw new InputError(lack.message);
  return { ...config, warnings: lack ? [lack.message, ...warnings] : warnings };
}

function checkLimits(resources: readonly ResourceSpec[]): void {
  if (resources.length > MAX_RESOURCES) {
    throw new InputError(`There are more resources than the limit of ${MAX_RESOURCES}`);
  }
  const shares = resources
    .flatMap(({ source }): readonly object[] => "groups" in source ? source.groups : [source])
    .reduce((sum, part) => sum + ("count" in part ? Number(part.count) : 0), 0);
  if (shares > MAX_IDS) {
    throw new InputError(`The counts add up to ${shares}, and the limit is ${MAX_IDS} device IDs`);
  }
}

function translate(
  file: Document | undefined,
  flags: Document[],
  around: Surroundings & LateReaders,
): Config | undefined {
  const root = file?.read() ?? null;
  if (file && around.program) {
    return readNative(file, overProgram(file, root, around.program), around);
  }
  if (file === undefined || flags.length > 0 || isGeneric(root)) {
    if (isMapping(root) && "resources" in root) {
      const other = flags.length > 0 ? "--device" : "devices";
      file?.refuse([root, "resources", "key"], `Use resources or ${other}, not both`);
    }
    return readGeneric(file, flags, around);
  }
  if (root === null) {
    file.refuse([root], "The config is empty; nodeplug scan prints one for this host");
    return { resources: [] };
  }
  if (!Array.isArray(root)) return readNative(file, root, around);
  return root.some(isSmarter) ? around.readSmarter?.(file, root, around) : readVfio(file, root);
}

/** A program's config as a file would have it. */
function textOf({ top, resources }: ProgramConfig): string {
  const entries = [...resources].map(([key, { keys }]) => [key, keys]);
  return JSON.stringify({ ...top, resources: Object.fromEntries(entries) });
}

/**
 * A file's content, with each key that it lacks taken from the program. Its own keep their
 * positions.
 */
function overProgram(file: Document, root: Value, { top, resources }: ProgramConfig): Value {
  // Through an alias, two resources can be one mapping, so it is a copy that gets the program's
  // keys.
  const filled = (given: Value | undefined, defaults: Mapping): Value => {
    const mapping = given ?? {};
    return isMapping(mapping) ? file.standIn(mapping, { ...defaults, ...mapping }) : mapping;
  };
  const whole = filled(root, { ...top, resources: {} });
  if (!isMapping(whole)) return whole;
  const entries = whole.resources ??= {};
  if (!isMapping(entries)) return whole;
  for (const key of Object.keys(entries).filter((key) => !resources.has(key))) {
    const meant = nearest(key, [...resources.keys()]);
    const isNew = [entries[key]].flat().some((one) =>
      isMapping(one) && KINDS.some((kind) => kind in one)
    );
    if (meant && !isNew) {
      file.refuse(
        [entries, key, "key"],
        `The program has no resource ${shown(key)}; did you mean ${quote(meant)}?`,
      );
    }
  }
  for (const [key, { keys }] of resources) {
    const given = entries[key];
    entries[key] = Array.isArray(given)
      ? file.standIn(given, given.map((variant) => filled(variant, keys)))
      : filled(given, keys);
  }
  return whole;
}

function isSmarter(entry: Value): boolean {
  return isMapping(entry) &&
    Object.keys(entry).some((key) => /^(devicematch|nummaxdevices)$/i.test(key));
}

function isGeneric(root: Value): boolean {
  return isMapping(root) && Object.keys(root).some((key) => /^devices?$/i.test(key));
}
