// Reads smarter-device-manager's file, and keeps its resource names and device IDs. The file names
// no resource. It has regular expressions, and each path below /dev that one matches is a resource,
// such as smarter-devices/net_tun. If several match one path, the last decides.

import * as v from "valibot";
import { messageOf } from "../../core/errors.ts";
import { MAX_IDS } from "../../core/protocol.ts";
import type { Rule } from "../../model/rules.ts";
import type { Policy } from "../../model/spec.ts";
import { type Config, OTHER_PLUGIN, type Surroundings } from "../config.ts";
import type { Document, Value } from "../document.ts";
import { looseMapping, scalar, text } from "../fields.ts";
import { shown } from "../problems.ts";
import { literalPrefix, Regexes } from "../regexes.ts";

const policy: Policy = { ...OTHER_PLUGIN, format: "smarter-device-manager", ids: "number" };

const KEYS = {
  devicematch: v.nullish(text),
  nummaxdevices: v.nullish(scalar(`a whole number from 0 to ${MAX_IDS}`, parseCount)),
};

const NVIDIA = '"nvidia-gpu" is not supported: it stands for a variable that only NVIDIA\'s ' +
  "container runtime reads. Remove this entry, and serve such GPUs with NVIDIA's device plugin";

/** Reads smarter-device-manager's file, a list of patterns whose every match is a resource. */
export function readSmarter(
  document: Document,
  entries: readonly Value[],
  { domain = "smarter-devices" }: Surroundings,
): Config {
  // The only problems so far are keys that are given twice. That plugin's parser takes the last, so
  // here they are only warnings.
  for (const problem of document.problems.splice(0)) {
    document.warnings.push({ ...problem, message: `${problem.message} (the last one counts)` });
  }
  const regexes = new Regexes(), list: Rule[] = [];
  for (const [i, typed] of entries.entries()) {
    document.warnOfOtherKeys(typed, Object.keys(KEYS));
    const entry = typed === null ? {} : document.check(looseMapping(KEYS), typed, [entries, i]);
    if (entry === undefined) continue;
    const pattern = entry.devicematch ?? "", count = entry.nummaxdevices ?? 0;
    if (pattern === "") document.warn([entries, i], "With no devicematch, it matches all of /dev");
    if (count === 0) {
      document.warn([entries, i], "With no nummaxdevices, its matches have no devices");
    }
    const problem = pattern === "nvidia-gpu" ? NVIDIA : add(regexes, pattern);
    if (problem) document.refuse([typed, "devicematch"], `devicematch: ${problem}`);
    else list.push({ pattern, prefix: literalPrefix(pattern), count });
  }
  return {
    resources: [],
    rules: {
      policy,
      list,
      matching: (path) => regexes.matching(path),
      nameOf: (path) => `${domain}/${path.replace(/[^\w-]/gu, "_")}`,
    },
  };
}

function add(regexes: Regexes, pattern: string): string | undefined {
  try {
    return void regexes.add(pattern);
  } catch (error) {
    return `cannot use ${shown(pattern)}: ${messageOf(error)}`;
  }
}

/** Reads a number as that plugin's parser does: a leading 0 is octal, and a fraction is dropped. */
function parseCount(typed: string): number | undefined {
  const [, sign, digits] = /^([-+]?)([\d.][-+.\da-z]*)$/i.exec(typed.replaceAll("_", "")) ??
    [];
  const value = Math.trunc(Number(digits?.replace(/^0(?=[0-7]+$)/, "0o")));
  return value <= MAX_IDS && (sign !== "-" || value === 0) ? value : undefined;
}
