// Runs the daemon's own config reader and scan for one resource, so that the library selects and
// names devices exactly as the daemon does.

import { asValue } from "../config/from_code.ts";
import { loadConfig } from "../config/load.ts";
import { messageOf } from "../core/errors.ts";
import { memoize } from "../core/memo.ts";
import { concat } from "../core/values.ts";
import { withinLimits } from "../decide/limits.ts";
import { type Match, matchesOf, overlapsOf } from "../decide/overlaps.ts";
import type { Host } from "../host/host.ts";
import { Scanner } from "../inventory/scanner.ts";
import type { Miss } from "../model/hardware.ts";
import { shareIds } from "../model/ids.ts";
import type { Scanned } from "../model/scan.ts";
import type { ResourceSpec } from "../model/spec.ts";
import { describe } from "./device.ts";
import type { DiscoveredDevice, ResourceConfig } from "./types.ts";

/**
 * The keys that a stream cannot honour, since they need the daemon's links, CDI specs or cluster
 * access, or its say in which devices a pod gets.
 */
const DAEMON_ONLY = [
  "cdi",
  "owner",
  "mode",
  "onNodes",
  "sharing",
  "follow",
  "udev",
  "dra",
  "evictAfter",
];

/** The config needs a name for the resource. No message shows it. */
const NAME = "nodeplug.local/watched";

/**
 * Reads one resource as the daemon's config does.
 *
 * @throws {TypeError} With every problem that it has.
 */
export function specOf(resource: ResourceConfig): ResourceSpec {
  try {
    const key = DAEMON_ONLY.find((key) => key in resource);
    if (key) throw new Error(`${key} is only for the daemon`);
    const text = JSON.stringify({ resources: { [NAME]: asValue(resource, "the resource") } });
    return loadConfig({ file: { name: "", text }, env: {} }).resources[0] as ResourceSpec;
  } catch (cause) {
    const problems = messageOf(cause).replaceAll(`${NAME}: `, "");
    throw new TypeError(`Cannot watch the resource: ${problems.replaceAll("\n", ". ")}`, { cause });
  }
}

/**
 * One resource's devices. They are scanned again only once something that the last scan read has
 * changed.
 */
export class WatchedResource {
  misses: readonly Miss[] = [];
  readonly #scanner: Scanner;
  #devices: readonly DiscoveredDevice[] = [];

  constructor(spec: ResourceSpec, host: Host, onStale: () => void) {
    this.#scanner = new Scanner(spec, host, onStale);
  }

  /**
   * Whether its last scan threw. No event may come when the fault ends, so the caller must poll.
   */
  get failed(): boolean {
    return this.#scanner.failure !== undefined;
  }

  /** @throws If the host cannot be read, since an empty list would say that there are none. */
  devices(): readonly DiscoveredDevice[] {
    const scanner = this.#scanner;
    if (!scanner.reader.stale && !this.failed) return this.#devices;
    scanner.rescan();
    if (this.failed) throw new Error(scanner.failure);
    const resources = withinLimits([scanner.latest]);
    const resource = resources[0] as Scanned;
    const losers = overlapsOf(resources).losers.get(NAME) ?? new Map<Match, string>();
    const lost = [...losers].map(([{ hardware }, reason]) => ({ subject: hardware.name, reason }));
    this.misses = [...resource.scan.misses, ...lost]
      .map((miss) => miss.subject === NAME ? { ...miss, subject: "the resource" } : miss);
    const winners = matchesOf(resource).offerable.filter((match) => !losers.has(match));
    const topology = winners.every(({ hardware }) => hardware.numa !== undefined);
    return this.#devices = concat(winners.map((match) => devicesOf(match, topology)));
  }

  close(): void {
    this.#scanner.reader.release();
  }
}

const devicesOf = memoize(({ spec, hardware }: Match, topology: boolean): DiscoveredDevice[] => {
  const device = { ...describe(spec, hardware), ...!topology && { numa: [] } };
  return Array.from(shareIds(spec, hardware), (id) => ({ id, ...device }));
});
