// Works out a resource's *conditions*: for each piece of hardware, the reason, if any, why it is
// not ready for a new pod. A reason can come from the `health` hook, from a `release` that is
// running or has failed, or from the program's own list of devices.

import { equal } from "../core/values.ts";
import { type Condition, plugOf, type ResourceConditions } from "../model/condition.ts";
import type { Miss } from "../model/hardware.ts";
import type { Scanned } from "../model/scan.ts";
import type { HealthChecks } from "./health.ts";
import type { OwnDevices } from "./own_devices.ts";
import type { Records } from "./records.ts";
import type { Wipes } from "./wipes.ts";

const AWAY = "it has been used, and is released once it is back";

/** The parts that can say that some hardware is not ready. */
interface Examiners {
  readonly health: HealthChecks;
  readonly wipes: Wipes;
  readonly records: Records;
  readonly devices: OwnDevices;
}

/**
 * A resource's conditions, or undefined if it has none.
 *
 * @param before What this gave last time, which it gives again if nothing differs.
 */
export function conditionsOf(
  { spec, scan }: Scanned,
  { health, wipes, records, devices }: Examiners,
  before: ResourceConditions | undefined,
): ResourceConditions | undefined {
  const byPlug = new Map(health.conditionsOf(spec.name));
  const add = (plug: string, condition: Condition | undefined): void => {
    // Hardware may be unhealthy and also be having its release. The release would leave it on
    // offer, so a condition that takes it off offer wins.
    if (condition && (condition.withholds || !byPlug.has(plug))) byPlug.set(plug, condition);
  };
  const misses: Miss[] = [];
  for (const { use, at } of records.whereabouts.placed) {
    if (at?.spec.name === spec.name) add(plugOf(at.hardware), wipes.conditionOf(use.file));
    const isAway = !at && use.resource === spec.name && use.users.length === 0;
    if (isAway && spec.hooks?.release) {
      misses.push({ subject: `${use.name}, as it was`, reason: AWAY });
    }
  }
  for (const hardware of spec.source.kind === "devices" ? scan.hardware : []) {
    add(plugOf(hardware), devices.conditionOf(spec, hardware.name));
  }
  const unlisted = devices.whyUnlisted(spec);
  if (unlisted) misses.push({ subject: spec.name, reason: unlisted, unsure: true });

  if (byPlug.size + misses.length === 0) return undefined;
  const isSame = before && equal([...before.byPlug], [...byPlug]) && equal(before.misses, misses);
  return isSame ? before : { byPlug, misses };
}
