import type { Hardware } from "../model/hardware.ts";
import { listedSize, MAX_DEVICES, MAX_MESSAGE_BYTES, SURE_TO_FIT } from "../core/protocol.ts";
import type { Claim, Claims } from "./overlaps.ts";
import type { Miss, Scan } from "../kinds/kind.ts";
import { shareId } from "./ids.ts";
import type { ResourceSpec } from "../model/spec.ts";

/** What a resource offers once every other resource has had its say, and why it offers no more. */
export interface ResourceSnapshot {
  readonly spec: ResourceSpec;
  readonly hardware: readonly Hardware[];
  readonly misses: readonly Miss[];
}

/** Applies the overlap rule and the limits on size to scans, in the order of the config. */
export function settle(
  scans: readonly { spec: ResourceSpec; scan: Scan }[],
  claims: Claims,
): ResourceSnapshot[] {
  return scans.map(({ spec, scan }) => {
    const misses = [...scan.misses];
    const hardware = scan.hardware.filter((hardware) => {
      const reason = claims.take({ spec, hardware });
      if (reason === undefined) return true;
      misses.push({ subject: hardware.identity, reason });
      return false;
    });
    for (const reserved of scan.reserved ?? []) claims.take({ spec, hardware: reserved });

    const fitting = howManyFit(spec, hardware);
    if (fitting < hardware.length) {
      const reason = `${hardware.length - fitting} of ${hardware.length} matches are left out: ` +
        `a resource has at most ${MAX_DEVICES} devices, in a list of 4 MiB; lower count`;
      misses.push({ subject: spec.name, reason });
      hardware.length = fitting;
    }
    return { spec, hardware, misses };
  });
}

/** What `before` offered that `now` does not. */
export function dropped(before: ResourceSnapshot, now: ResourceSnapshot): Hardware[] {
  const changed = before.hardware.filter((hardware, i) => hardware !== now.hardware[i]);
  const offered = new Set(changed.length > 0 ? now.hardware.map(({ identity }) => identity) : []);
  return changed.filter(({ identity }) => !offered.has(identity));
}

/** Moves the hardware that `heldBy` has a reason against to the misses. */
export function holdBack(
  survey: ResourceSnapshot,
  heldBy: (claim: Claim) => string | undefined,
): ResourceSnapshot {
  const { spec } = survey;
  const misses = [...survey.misses];
  const hardware = survey.hardware.filter((hardware) => {
    const reason = heldBy({ spec, hardware });
    if (reason) misses.push({ subject: hardware.identity, reason });
    return !reason;
  });
  return { spec, hardware, misses };
}

function howManyFit(spec: ResourceSpec, hardware: readonly Hardware[]): number {
  const total = hardware.reduce((sum, { count }) => sum + count, 0);
  if (total <= SURE_TO_FIT) return hardware.length;
  let devices = 0, bytes = 0;
  const over = hardware.findIndex((item) => {
    const longest = shareId(spec, item, item.count - 1).length;
    devices += item.count;
    bytes += item.count * listedSize(longest, item.numa === undefined ? 0 : 1);
    return devices > MAX_DEVICES || bytes > MAX_MESSAGE_BYTES;
  });
  return over < 0 ? hardware.length : over;
}
