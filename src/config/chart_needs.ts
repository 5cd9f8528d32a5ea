// Compares what a config needs with what the Helm chart has given the daemon.
//
// The chart gives only the rights and mounts that its config needs. `helm template` cannot read an
// existing ConfigMap, so there the chart's value `needs` has to ask for them. The chart says in an
// environment variable what it has given. Without this check, a missing right would show only as a
// pod that waits.

import * as v from "valibot";
import { attempt } from "../core/errors.ts";
import type { Config, Surroundings } from "./config.ts";

/** NODEPLUG_CHART_GIVES. Its keys are those of the chart's value `needs`. */
const givenSchema = v.object({
  dra: v.boolean(),
  driver: v.string(),
  deviceClasses: v.array(v.string()),
  evictAfter: v.boolean(),
  udev: v.boolean(),
});

/** More classes than this are named by the next message, once these have been added. */
const MAX_CLASSES = 20;

/** What a config needs and the chart has not given. */
interface Lack {
  /** One line, since Helm prints a Job's log with its line breaks escaped. */
  readonly message: string;
  /** False if it is only DeviceClasses, which the cluster may have from elsewhere. */
  readonly isCertain: boolean;
}

/** Undefined if nothing is lacking, or if the chart has not said what it gives. */
export function lackUnderChart(config: Config, env: Surroundings["env"]): Lack | undefined {
  const given = attempt(() => v.parse(givenSchema, JSON.parse(env.NODEPLUG_CHART_GIVES ?? "")));
  if (given === undefined) return undefined;
  const specs = config.variants?.flat().map(({ spec }) => spec) ?? config.resources;
  const driver = specs.find(({ dra }) => dra)?.dra;
  const classes = [...new Set(specs.filter(({ dra }) => dra).map(({ name }) => name))]
    .filter((name) => !given.deviceClasses.includes(name)).slice(0, MAX_CLASSES);

  const lacks: [what: string, value: string][] = [];
  if (driver && !given.dra) lacks.push(["the rights for dra", "dra: true"]);
  if (driver && driver !== given.driver) {
    lacks.push(["a policy for its driver's name", `driver: "${driver}"`]);
  }
  if (!given.evictAfter && specs.some(({ evictAfterMs }) => evictAfterMs)) {
    lacks.push(["the rights for evictAfter", "evictAfter: true"]);
  }
  if (!given.udev && specs.some(({ udev }) => udev)) {
    lacks.push(["the host's /run/udev", "udev: true"]);
  }
  const isCertain = lacks.length > 0;
  if (classes.length > 0) {
    const what = "a DeviceClass for each resource with dra, unless you have made those yourself";
    lacks.push([what, `deviceClasses: [${classes.join(", ")}]`]);
  }
  if (lacks.length === 0) return undefined;
  const whats = lacks.map(([what]) => what).join("; "), values = lacks.map(([, value]) => value);
  const message = `This config needs more than the chart has given: ${whats}. ` +
    `Add this to its values, and apply it again: needs: { ${values.join(", ")} }`;
  return { message, isCertain };
}
