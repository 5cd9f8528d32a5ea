import { InputError } from "../core/errors.ts";
import { domainProblem } from "../core/names.ts";
import { MAX_IDS } from "../core/protocol.ts";
import type { Config, Surroundings } from "./config.ts";
import { Document, isMapping, type Value } from "./document.ts";
import { readGeneric } from "./formats/generic_device_plugin.ts";
import { readHostdev } from "./formats/hostdev.ts";
import { MAX_RESOURCES } from "./limits.ts";
import { readNative } from "./formats/native.ts";
import { ConfigError, format, shown } from "./problems.ts";
import { readVfio } from "./formats/vfio_device_plugin.ts";

/** Everything that a config can come from. */
export interface Inputs extends Surroundings {
  readonly file?: { readonly name: string; readonly text: string } | undefined;
  /** generic-device-plugin's `--device` flags. */
  readonly devices?: readonly string[] | undefined;
  /** k8s-hostdev-plugin's `--devs` flag. */
  readonly devs?: string | undefined;
}

/**
 * Tells the format by its shape, and translates it.
 *
 * @throws {InputError} With every problem that was found.
 */
export function loadConfig(inputs: Inputs): Config {
  const { domain, devs, devices = [] } = inputs;
  const problem = domain === undefined ? undefined : domainProblem(domain);
  if (problem) throw new InputError(`--domain: Cannot use ${shown(domain ?? "")}: ${problem}`);
  if (devs !== undefined) {
    if (inputs.file || devices.length > 0) {
      throw new InputError("--devs cannot be combined with --config or --device");
    }
    return readHostdev(devs);
  }

  const file = inputs.file && new Document(inputs.file.name, inputs.file.text);
  const flags = devices.map((text, i) => new Document(`--device #${i + 1}`, text));
  const config = translate(file, flags, inputs);
  if (config.resources.length > MAX_RESOURCES) {
    throw new InputError(`There are more resources than the limit of ${MAX_RESOURCES}`);
  }
  const shares = config.resources
    .flatMap(({ source }): readonly object[] => "groups" in source ? source.groups : [source])
    .reduce((sum, part) => sum + ("count" in part ? Number(part.count) : 0), 0);
  if (shares > MAX_IDS) {
    throw new InputError(`The counts add up to ${shares}, and the limit is ${MAX_IDS} device IDs`);
  }
  const documents = file ? [file, ...flags] : flags;
  const problems = documents.flatMap(({ problems }) => problems);
  if (problems.length > 0) throw new ConfigError(problems);
  return { ...config, warnings: documents.flatMap(({ warnings }) => format(warnings)) };
}

function translate(file: Document | undefined, flags: Document[], around: Surroundings): Config {
  const root = file?.read() ?? null;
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
  return Array.isArray(root) ? readVfio(file, root) : readNative(file, root, around);
}

function isGeneric(root: Value): boolean {
  return isMapping(root) && Object.keys(root).some((key) => /^devices?$/i.test(key));
}
