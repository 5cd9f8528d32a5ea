// Looks on the host for the hardware of each grant. Every entry is looked for on its own, by its
// own `Reader`, and again only when what it read, the entry or its resource's spec has changed.

import type { Clock } from "../core/clock.ts";
import { messageOf } from "../core/errors.ts";
import { isNode } from "../core/file_system.ts";
import { type HostNode, nodeNumber } from "../core/host_node.ts";
import { keepIfSame } from "../core/memo.ts";
import { equal } from "../core/values.ts";
import type { Host } from "../host/host.ts";
import { Reader } from "../host/readers.ts";
import { findFor, scanFor } from "../kinds/kinds.ts";
import { coveredBy } from "../kinds/reach.ts";
import { getsItAtOnce, type Located } from "../model/binding.ts";
import { type LedgerEntry, type NodeKey, responsesOf } from "../model/entry.ts";
import { conflict } from "../model/evidence.ts";
import type { Finding } from "../model/finding.ts";
import type { Hardware } from "../model/hardware.ts";
import type { HeldEntry } from "../model/held.ts";
import { reach } from "../model/reach.ts";
import type { ResourceSpec } from "../model/spec.ts";
import { hasUdev } from "../model/udev.ts";
import { Probations } from "./probations.ts";

/**
 * A device with no serial can only be presumed to be the granted one, and may be its twin. This is
 * how long such a device is kept from a claim or a followed container, which would get it with no
 * start check. Twins that were unplugged together come back within this time of each other, as do
 * their links.
 */
const PRESUME_MS = 2000;

/**
 * How long a device must keep a new number of siblings, or be without a disk that it was built on,
 * before that is recorded. The parts of an unplugged camera go one after another, and the last must
 * not be remembered as having been the only one. A volume joins and leaves its disks one after
 * another too.
 */
const RECOUNT_MS = 2000;

/** What a look at the host adds to an entry. */
type Whereabouts = Omit<Located, keyof HeldEntry>;

/** The last search for one entry's hardware. */
interface Search {
  readonly reader: Reader;
  /** The config's spec of the entry's resource at the time. */
  readonly configured: ResourceSpec | undefined;
  readonly whereabouts: Whereabouts;
  readonly located: Located;
}

interface LocatorOptions {
  readonly host: Host;
  readonly clock: Clock;
  /** The kernel's boot ID. */
  readonly boot: string;
  /** The config's spec of a resource, if the config has it. */
  readonly specOf: (resource: string) => ResourceSpec | undefined;
  /** Adds what udev knows to the hardware of a grant that has `udev`. */
  readonly withUdev: (hardware: Hardware) => Hardware;
  /** Is told when {@linkcode Locator.refresh} has work. */
  readonly onStale: () => void;
}

/**
 * Keeps the last search for each entry that has not ended. It never throws: hardware that cannot be
 * read is reported as missing, with `unsure` set, and goes on holding back all that it did before.
 */
export class Locator {
  readonly #options: LocatorOptions;
  readonly #searches = new Map<string, Search>();
  readonly #presumed: Probations;
  readonly #recounted: Probations;
  #all: readonly Located[] = [];

  constructor(options: LocatorOptions) {
    this.#options = options;
    const wake = (key: string): void => this.#searches.get(key)?.reader.wake();
    this.#presumed = new Probations(options.clock, PRESUME_MS, wake);
    this.#recounted = new Probations(options.clock, RECOUNT_MS, wake);
  }

  /** Locates the entries. The result is one array, of the same objects, until something changes. */
  refresh(live: readonly HeldEntry[]): readonly Located[] {
    const all = live.map((held) => this.#locate(held));
    if (this.#searches.size > live.length) {
      const keys = new Set(live.map(({ key }) => key));
      for (const [key, { reader }] of this.#searches) {
        if (keys.has(key)) continue;
        this.#searches.delete(key);
        this.#presumed.drop(key);
        this.#recounted.drop(key);
        reader.release();
      }
    }
    return this.#all = keepIfSame(this.#all, all);
  }

  /**
   * Has all that an entry's search read, read afresh at the next refresh, in case an event was
   * lost.
   */
  invalidate({ key }: HeldEntry): void {
    const reader = this.#searches.get(key)?.reader;
    reader?.invalidate();
    reader?.wake();
  }

  close(): void {
    this.#presumed.close();
    this.#recounted.close();
  }

  #locate(held: HeldEntry): Located {
    const { host, specOf, onStale } = this.#options;
    const { key, entry, holders } = held;
    const configured = specOf(entry.spec.name);
    const last = this.#searches.get(key);
    const isCurrent = last !== undefined && !last.reader.stale && last.located.entry === entry &&
      last.configured === configured;
    if (isCurrent && last.located.holders === holders) return last.located;

    const reader = last?.reader ?? new Reader(onStale);
    const searchAgain = (): Whereabouts => {
      const seen = host.track(reader, () => this.#search(entry, configured, last?.whereabouts));
      return this.#afterWaiting(held, this.#withSteadyKeys(held, seen));
    };
    const whereabouts = isCurrent ? last.whereabouts : searchAgain();
    const isSame = last?.located.entry === entry && last.located.holders === holders &&
      last.whereabouts.spec === whereabouts.spec && equal(last.whereabouts, whereabouts);
    const located = isSame ? last.located : { ...held, ...whereabouts };
    this.#searches.set(key, { reader, configured, whereabouts, located });
    return located;
  }

  /** Reports a device that is only presumed to be the granted one as missing, for `PRESUME_MS`. */
  #afterWaiting({ key, entry }: HeldEntry, whereabouts: Whereabouts): Whereabouts {
    const { finding } = whereabouts;
    const isPresumed = finding.hardware !== undefined && finding.presumed === true &&
      getsItAtOnce(entry, whereabouts);
    const isWaiting = this.#presumed.isWaiting(key, isPresumed);
    if (!isPresumed || !isWaiting) return whereabouts;
    const problem = "what is there may be a twin of it, so it is given a moment to turn up";
    return {
      ...whereabouts,
      finding: { problem, suspects: reach(finding.hardware), unsure: true },
    };
  }

  /**
   * Keeps what the ledger says of a device's rank among its like siblings, and of the disks that it
   * is built on, until the host has said otherwise for `RECOUNT_MS`.
   */
  #withSteadyKeys({ key, entry }: HeldEntry, whereabouts: Whereabouts): Whereabouts {
    const { finding, lasting } = whereabouts;
    const seen = finding.hardware ? finding.keys : [];
    const keys = seen.map((now, i) => {
      const { place, siblings, bases = [] } = entry.keys[i] ?? {};
      const left = bases.filter((base) => now.bases?.includes(base) === false);
      const based = left.length > 0 ? { ...now, bases: [...now.bases ?? [], ...left].sort() } : now;
      const isRecounted = lasting.length > 0 && conflict(siblings, now.siblings);
      return isRecounted ? { ...based, place, siblings } : based;
    });
    const isWaiting = this.#recounted.isWaiting(key, keys.some((one, i) => one !== seen[i]));
    return isWaiting ? { ...whereabouts, finding: { ...finding, keys } } : whereabouts;
  }

  #search(entry: LedgerEntry, configured?: ResourceSpec, before?: Whereabouts): Whereabouts {
    const { host, boot, withUdev } = this.#options;
    const isThisBoot = entry.boot === boot;
    try {
      const found = search(host, entry, { configured, isThisBoot });
      const { finding } = found;
      if (!finding.hardware || !hasUdev(entry)) return found;
      return { ...found, finding: { ...finding, hardware: withUdev(finding.hardware) } };
    } catch (error) {
      const { finding: last, spec = entry.spec, lasting = [], kept = [] } = before ?? {};
      const suspects = [
        ...new Set([...last?.hardware ? reach(last.hardware) : [], ...last?.suspects ?? []]),
      ];
      const finding = { problem: `it cannot be read: ${messageOf(error)}`, suspects, unsure: true };
      return { spec, finding, isThisBoot, lasting, kept, successors: [] };
    }
  }
}

function search(
  host: Host,
  entry: LedgerEntry,
  { configured, isThisBoot }: { configured: ResourceSpec | undefined; isThisBoot: boolean },
): Whereabouts {
  // The recorded device files that are still the same files, and those that have been made anew.
  const lasting: HostNode[] = [];
  const remade: HostNode[] = [];
  // An inode's number means nothing after a reboot.
  const recorded: readonly NodeKey[] = isThisBoot
    ? entry.nodes.concat(entry.formerNodes ?? [])
    : [];
  for (const { path, stamp } of recorded) {
    const found = host.tree.resolve(path);
    if (isNode(found?.entry)) {
      (found.entry.stamp === stamp ? lasting : remade).push(found as HostNode);
    }
  }

  // If the pod's response was never recorded, it may be from a release that named an optional path
  // itself, and not a link. Such a container cannot start without the path.
  const paths = responsesOf(entry).flatMap(({ paths, guessed }) =>
    guessed ? paths.map((path) => ({ ...path, optional: undefined })) : paths
  );
  const granted = { name: entry.name, keys: entry.keys, nodes: lasting, paths };
  const [preferred, fallback] = specsFor(entry.spec, configured);
  let spec = preferred;
  let finding: Finding = findFor(host, spec, granted);
  if (fallback && !(finding.hardware && finding.selected)) {
    spec = fallback;
    finding = findFor(host, spec, granted);
  }

  // If its record was damaged and nothing shows where its device went, that may be any that was
  // selected.
  if (entry.untraced) {
    const { hardware, reserved = [] } = scanFor(host, spec);
    const suspects = [...finding.suspects ?? [], ...hardware.concat(reserved).flatMap(reach)];
    finding = { ...finding, suspects };
  }

  const found = new Set(finding.hardware?.paths.flatMap(({ nodes }) => nodes.map((n) => n.path)));
  const isElse = ({ path }: HostNode): boolean => !found.has(path);
  const kept = [
    ...lasting.map(({ entry }) => nodeNumber(entry)),
    // What the found hardware covers is granted anew each time, as another pod may have some of it.
    ...lasting.filter(isElse).flatMap((node) => coveredBy(host, node)),
  ];
  const successors = remade.filter(isElse).map((node) => (
    { number: nodeNumber(node.entry), covers: coveredBy(host, node) }
  ));
  return { spec, finding, isThisBoot, lasting, kept, successors };
}

/**
 * The specs to look for a grant's hardware by. A grant follows an edit of the config as far as the
 * config still offers its hardware, and otherwise keeps the spec that last did.
 */
function specsFor(
  stored: ResourceSpec,
  configured: ResourceSpec | undefined,
): [preferred: ResourceSpec, fallback?: ResourceSpec] {
  const isAlike = configured?.source.kind === stored.source.kind &&
    configured.policy.format === stored.policy.format;
  if (!isAlike) return [stored];
  if (equal(configured, stored)) return [configured];
  // An edit of `follow` is for the running containers, even if the config has dropped their
  // hardware.
  const { follow } = configured;
  return [configured, follow === stored.follow ? stored : { ...stored, follow }];
}
