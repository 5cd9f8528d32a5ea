// Refuses an edit of the config that would match more than the limits allow. At a start the excess
// is merely left out, but an edit can be refused whole, and the last config then serves on.

import { attempt, InputError } from "../core/errors.ts";
import { equal } from "../core/values.ts";
import { LIMITS, withinLimits } from "../decide/limits.ts";
import type { Host } from "../host/host.ts";
import { scanFor } from "../kinds/kinds.ts";
import { NO_SCAN } from "../model/scan.ts";
import type { ResourceSpec } from "../model/spec.ts";
import type { Scanners } from "./scanner.ts";

/**
 * Scans the resources that an edit has changed, and counts them with the rest.
 *
 * @throws {InputError} If they would pass a limit.
 */
export function refuseExcess(specs: readonly ResourceSpec[], host: Host, scanners: Scanners): void {
  const all = specs.map((spec) => {
    const known = scanners.get(spec.name)?.latest;
    const isScanned = known && equal(known.spec.source, spec.source);
    return { spec, scan: isScanned ? known.scan : attempt(() => scanFor(host, spec)) ?? NO_SCAN };
  });
  const cut = withinLimits(all).find((resource, i) => resource !== all[i]);
  if (cut) throw new InputError(`${cut.spec.name} would pass a limit: ${LIMITS}`);
}
