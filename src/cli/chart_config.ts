// Checks the config that the Helm chart gives to a program that is made with `run`.
//
// The chart works out the daemon's rights, its mounts and its DeviceClasses from its `config`
// value, and cannot see inside a program. If only the program says `udev: true`, for example, the
// chart does not mount /run/udev. So the program refuses a file that leaves out such a key. The
// chart's Job runs `validate` first, and the installation then fails with the keys to add.

import process from "node:process";
import type { Config, ProgramConfig } from "../config/config.ts";
import { Document, isMapping, type Mapping, type Value } from "../config/document.ts";
import { InputError } from "../core/errors.ts";

/** The keys of a resource that deploy/chart/templates/_helpers.tpl looks for. */
const KEYS_THE_CHART_READS = ["dra", "evictAfter", "udev"];
/** The domain of the chart's default `config`, and the DRA driver's name if `config` gives none. */
const CHART_DEFAULT = "nodeplug.local";

/** The result of loading the chart's file. */
interface Loaded {
  /** The program's config with the file over it. */
  readonly config: Config;
  /** Whether `--domain` was given. The chart finds that flag in its `extraArgs` by itself. */
  readonly hasDomainFlag: boolean;
}

/** The file in which the chart gives a program its `config` value. */
export interface ChartConfig {
  readonly path: string;
  /**
   * @throws {InputError} If the chart, which has read only this text, has not made what the program
   *   needs.
   */
  check(text: string, loaded: Loaded): void;
}

/** Undefined unless the chart runs this process. */
export function chartConfigFor(program: ProgramConfig): ChartConfig | undefined {
  const path = process.env.NODEPLUG_CHART_CONFIG;
  return path ? { path, check: (text, loaded) => check(program, text, loaded) } : undefined;
}

function check(program: ProgramConfig, text: string, { config, hasDomainFlag }: Loaded): void {
  const file = mappingOf(new Document("config", text).read());
  const { domain } = program.top;
  if (file.domain === CHART_DEFAULT && domain !== undefined && domain !== CHART_DEFAULT) {
    throw new InputError(
      `The chart's config has its default domain, ${CHART_DEFAULT}, which would rename this program's ` +
        `resources. Set the value config, if only to "domain: ${domain}"`,
    );
  }

  const driver = config.resources.find(({ dra }) => dra)?.dra;
  const lacksDomain = driver && domain && file.domain === undefined && !hasDomainFlag;
  const lacksDriver = driver && driver !== CHART_DEFAULT && file.driver === undefined;
  const resources = [...program.resources].flatMap(([name, { keys }]) => {
    // The program's keys go to each variant that lacks them, and the chart acts on a key in any
    // variant.
    const variants = [mappingOf(file.resources)[name]].flat().map(mappingOf);
    const isHidden = (key: string): boolean =>
      variants.some((written) => written[key] === undefined) &&
      !variants.some((written) => written[key] === keys[key]);
    const lacking = KEYS_THE_CHART_READS
      .filter((key) => keys[key] !== undefined && keys[key] !== "false" && isHidden(key))
      .map((key) => `${key}: ${keys[key]}`);
    return lacking.length > 0 ? [`${name}: { ${lacking.join(", ")} }`] : [];
  });
  const missing = [
    ...lacksDomain ? [`domain: ${domain}`] : [],
    ...lacksDriver ? [`driver: ${driver}`] : [],
    ...resources.length > 0 ? [`resources: { ${resources.join(", ")} }`] : [],
  ];
  if (missing.length > 0) {
    // Helm prints a Job's log with its line breaks escaped, so this is YAML on one line.
    throw new InputError(
      "The chart cannot see which rights and mounts this program needs. " +
        `Add this to its value config: { ${missing.join(", ")} }`,
    );
  }
}

function mappingOf(value: Value | undefined): Mapping {
  return isMapping(value) ? value : {};
}
