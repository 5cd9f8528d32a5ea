import { attempt, InputError, messageOf } from "../core/errors.ts";
import { listedSize, MAX_HARDWARE, MAX_IDS, MAX_MESSAGE_BYTES } from "../core/protocol.ts";
import { difference, equal } from "../core/values.ts";
import type { Host } from "../host/host.ts";
import { Reader } from "../host/readers.ts";
import { reuse } from "../kinds/kind.ts";
import { scanFor } from "../kinds/kinds.ts";
import type { Hardware } from "../model/hardware.ts";
import { shareId } from "../model/ids.ts";
import { claimedBy, NO_SCAN, type Scan } from "../model/scan.ts";
import type { ResourceSpec } from "../model/spec.ts";
import type { Usage } from "./offers.ts";
import type { Contender, Overlaps } from "./overlaps.ts";

/** The daemon's limits on what resources match, for messages. */
const LIMITS = `nodeplug lists at most ${MAX_IDS} IDs for ${MAX_HARDWARE} devices, and ` +
  "the kubelet takes 4 MiB for each resource; lower count, or match fewer devices";

type Amount = Pick<Usage, "hardware" | "ids">;
const NOTHING: Amount = { hardware: 0, ids: 0 };

/** One resource's latest scan, within the daemon's limits, and its place among the overlaps. */
export class Scanner implements Contender {
  spec: ResourceSpec;
  order = Infinity;
  scan = NO_SCAN;
  /** Whether the latest scan threw, or found more than there was room for. */
  state: "ok" | "failed" | "cut" = "ok";
  readonly scans = { ok: 0, failed: 0 };
  readonly reader: Reader;
  readonly #shared: { host: Host; overlaps: Overlaps; usage: Usage };
  /** What its scan uses of the limits. */
  #used = NOTHING;

  constructor(
    spec: ResourceSpec,
    shared: { host: Host; overlaps: Overlaps; usage: Usage },
    onStale: () => void,
  ) {
    this.spec = spec;
    this.#shared = shared;
    this.reader = new Reader(onStale);
  }

  /** Scans. After a failure, what was found before stays reserved but is not offered. */
  rescan(): void {
    const { host, usage } = this.#shared, { spec } = this, { name } = spec, before = this.scan;
    let scan: Scan;
    try {
      scan = host.track(this.reader, () => scanFor(host, spec));
      this.state = "ok";
    } catch (error) {
      const misses = [{ subject: name, reason: `the scan failed: ${messageOf(error)}` }];
      scan = { hardware: [], reserved: claimedBy(before), misses };
      this.state = "failed";
    }
    this.scans[this.state === "failed" ? "failed" : "ok"]++;
    const { length } = scan.hardware, others = sum(usage, this.#used, -1);
    let used = amountOf(scan.hardware);
    const fitting = howManyFit(spec, scan.hardware, { used, others });
    if (fitting < length) {
      const reason = `${length - fitting} of ${length} matches are left out: ${LIMITS}`;
      const misses = [...scan.misses, { subject: name, reason }];
      scan = { ...scan, hardware: scan.hardware.slice(0, fitting), misses };
      used = amountOf(scan.hardware);
      this.state = "cut";
    }
    this.#set({ ...scan, hardware: reuse(before.hardware, scan.hardware) }, used);
  }

  /** Stops scanning, and gives up all that it matched. */
  clear(): void {
    this.reader.release();
    this.state = "ok";
    this.#set(NO_SCAN, NOTHING);
  }

  #set(scan: Scan, used: Amount): void {
    const { overlaps, usage } = this.#shared;
    const { removed, added } = difference(claimedBy(this.scan), claimedBy(scan));
    overlaps.update(this, removed, added);
    Object.assign(usage, sum(sum(usage, this.#used, -1), used));
    this.#used = used;
    this.scan = scan;
  }
}

/**
 * Throws if a config would match more than the limits allow.
 *
 * @param current The scanner of a resource in the present config, whose scan may serve again.
 */
export function refuseExcess(
  specs: readonly ResourceSpec[],
  host: Host,
  current: (name: string) => Scanner | undefined,
): void {
  let others = NOTHING;
  for (const spec of specs) {
    const { source, name } = spec, known = current(name);
    const isScanned = known && equal(known.spec.source, source);
    const scan = isScanned ? known.scan : attempt(() => scanFor(host, spec));
    const hardware = scan?.hardware ?? [], used = amountOf(hardware);
    if (howManyFit(spec, hardware, { used, others }) < hardware.length) {
      throw new InputError(`${name} would pass a limit: ${LIMITS}`);
    }
    others = sum(others, used);
  }
}

function amountOf(hardware: readonly Hardware[]): Amount {
  return { hardware: hardware.length, ids: hardware.reduce((ids, { count }) => ids + count, 0) };
}

function sum(a: Amount, b: Amount, sign: 1 | -1 = 1): Amount {
  return { hardware: a.hardware + sign * b.hardware, ids: a.ids + sign * b.ids };
}

/** How much of a resource's hardware fits beside what `others` use. */
function howManyFit(
  spec: ResourceSpec,
  all: readonly Hardware[],
  { used, others }: Record<"used" | "others", Amount>,
): number {
  const total = sum(others, used);
  // Half the IDs fit in a list however long they are.
  if (total.hardware <= MAX_HARDWARE && total.ids <= MAX_IDS / 2) return all.length;
  let { ids } = others, bytes = 0;
  const over = all.findIndex((hardware, i) => {
    const { count, numa } = hardware;
    const longest = spec.policy.ids === "sha1" ? 40 : shareId(spec, hardware, count - 1).length;
    bytes += count * listedSize(longest, numa === undefined ? 0 : 1);
    return (ids += count) > MAX_IDS || others.hardware + i >= MAX_HARDWARE ||
      bytes > MAX_MESSAGE_BYTES;
  });
  return over < 0 ? all.length : over;
}
