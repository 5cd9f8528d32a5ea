// Scans a glob for the kinds that make one device of each match. A glob may match 10,000 paths, so
// a long list of names is cut into parts whose results are kept, and a plug builds only one part
// again.

import { byName, concat } from "../core/values.ts";
import { candidatesFor, type Match } from "../host/glob.ts";
import type { Host } from "../host/host.ts";
import type { Hardware, Miss } from "../model/hardware.ts";
import type { Scan } from "../model/scan.ts";
import { reuse } from "./kind.ts";

/**
 * One device for each match of a glob, in order. A change builds only the devices near it again.
 *
 * @param options.manner The part of the config that `build` depends on.
 * @param options.build Gives a match's hardware, or adds why it has none to `misses`.
 */
export function scanGlob(
  host: Host,
  pattern: string,
  { manner, build }: { manner: unknown; build(match: Match, misses: Miss[]): Hardware | undefined },
): Scan {
  const directories = candidatesFor(host.tree, pattern);
  const parts = directories.flatMap(({ path, target, names, match }) => {
    const readPart = (some: readonly string[], replaced: readonly Scan[]): Scan => {
      const hardware: Hardware[] = [];
      const misses: Miss[] = [];
      for (const name of some) {
        const found = match(name);
        const one = found && build(found, misses);
        if (one) hardware.push(one);
      }
      // Hardware that has not changed stays the same object, which spares later steps their work.
      return { hardware: reuse(merged(replaced).hardware, hardware), misses };
    };
    return host.inParts(names, () => JSON.stringify([pattern, manner, path, target]), readPart);
  });
  const { hardware, misses } = merged(parts);
  if (hardware.length + misses.length === 0) misses.push(nothingAt(pattern));
  return { hardware: directories.length > 1 ? hardware.sort(byName) : hardware, misses };
}

/** What the log and `explain` say of a glob that matches nothing. */
export function nothingAt(pattern: string): Miss {
  const reason = /[*?[]/.test(pattern) ? "nothing matches this pattern" : "it does not exist";
  return { subject: pattern, reason };
}

/** The hardware and the misses of several scans, in their order. */
export function merged(scans: readonly Scan[]): { hardware: Hardware[]; misses: Miss[] } {
  return {
    hardware: concat(scans.map(({ hardware }) => hardware)),
    misses: concat(scans.map(({ misses }) => misses)),
  };
}
