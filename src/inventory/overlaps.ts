import { nodeNumber } from "../core/host_node.ts";
import { difference, MultiMap, sharedEnds } from "../core/values.ts";
import type { Hardware } from "../model/hardware.ts";
import { exclude, ownNodes, reach } from "../model/reach.ts";
import { claimedBy, NO_SCAN, type Scan } from "../model/scan.ts";
import type { ResourceSpec } from "../model/spec.ts";

/** A resource, as far as overlaps concern it. */
export interface Contender {
  readonly spec: ResourceSpec;
  /** Its place in the config. */
  readonly order: number;
  readonly scan: Scan;
}

/** Hardware that a resource's scan found. */
export interface Match {
  readonly resource: Contender;
  readonly hardware: Hardware;
}

/** Which resources match each node. A change costs only the hardware that shared nodes tie to it. */
export class Overlaps {
  readonly #matches = new MultiMap<number, Match>();
  /** Each resource as the last `resolve` saw it. */
  readonly #resolved = new Map<Contender, Contender>();
  readonly #losers = new Map<Hardware, { resource: Contender; reason: string }>();

  matchesOf(number: number): readonly Match[] {
    return this.#matches.get(number);
  }

  /** Why a resource's hardware goes to another, if it does. */
  whyLost(hardware: Hardware): string | undefined {
    return this.#losers.get(hardware)?.reason;
  }

  /** Says which resource that is written before `resource` has one of the hardware's nodes. */
  whyTaken(resource: Contender, hardware: Hardware): string | undefined {
    const isEarlier = (match: Match): boolean =>
      match.resource.order < resource.order && !this.#losers.has(match.hardware);
    return objection({ resource, hardware }, (number) => this.matchesOf(number).filter(isEarlier));
  }

  update(resource: Contender, removed: readonly Hardware[], added: readonly Hardware[]): void {
    // One with no hardware is left out, or a resource that has ended would be kept for good.
    if (added.length > 0 && !this.#resolved.has(resource)) {
      this.#resolved.set(resource, { spec: resource.spec, order: resource.order, scan: NO_SCAN });
    }
    for (const hardware of removed) {
      for (const number of reach(hardware)) {
        this.#matches.remove(number, (match) => match.hardware === hardware);
      }
    }
    for (const hardware of added) {
      for (const number of reach(hardware)) this.#matches.add(number, { resource, hardware });
    }
  }

  /** Settles who has what after updates or edits. Returns the hardware that was won or lost. */
  resolve(): Match[] {
    const affected = this.#takeChanges(), numbers = new Set<number>();
    const rivals = new Set<Contender>();
    // The loop also visits the hardware that it adds, and so follows each chain of shared nodes.
    for (const one of affected) {
      for (const number of reach(one)) {
        if (numbers.has(number)) continue;
        numbers.add(number);
        const matches = this.matchesOf(number);
        for (const { resource, hardware } of matches) {
          affected.add(hardware);
          if (matches.length > 1) rivals.add(resource);
        }
      }
    }
    const losers = resolveOverlaps(
      [...rivals].sort((a, b) => a.order - b.order).flatMap((resource) =>
        claimedBy(resource.scan).filter((hardware) => affected.has(hardware))
          .map((hardware) => ({ resource, hardware }))
      ),
    );
    const changed: Match[] = [];
    for (const hardware of affected) {
      const before = this.#losers.get(hardware), now = losers.get(hardware), loser = now ?? before;
      if (loser && before?.reason !== now?.reason) {
        changed.push({ resource: loser.resource, hardware });
      }
      if (now) this.#losers.set(hardware, now);
      else this.#losers.delete(hardware);
    }
    return changed;
  }

  /** The hardware that has come, gone or changed its rank or spec since the last call. */
  #takeChanges(): Set<Hardware> {
    const changes = new Set<Hardware>();
    for (const [resource, last] of this.#resolved) {
      const { spec, order, scan } = resource, edited = spec !== last.spec || order !== last.order;
      if (!edited && scan === last.scan) continue;
      const all = claimedBy(scan), old = claimedBy(last.scan);
      // Hardware at either end that both scans have keeps its rank among the rest.
      const [head, tail] = edited ? [0, 0] : sharedEnds(old, all);
      const before = old.slice(head, old.length - tail), now = all.slice(head, all.length - tail);
      const { removed, added } = difference(before, now);
      for (const hardware of removed.concat(added)) changes.add(hardware);
      const isKept = (hardware: Hardware): boolean => !changes.has(hardware);
      const kept = now.filter(isKept);
      if (edited || before.filter(isKept).some((hardware, i) => hardware !== kept[i])) {
        for (const hardware of kept) changes.add(hardware);
      }
      if (all.length > 0) this.#resolved.set(resource, { spec, order, scan });
      else this.#resolved.delete(resource);
    }
    return changes;
  }
}

/** Gives each node to the first match that wants it. Returns the losers, each with the reason. */
function resolveOverlaps(
  matches: readonly Match[],
): Map<Hardware, { resource: Contender; reason: string }> {
  const winners = new MultiMap<number, Match>(), losers = new Map();
  for (const match of matches) {
    const { resource, hardware } = match;
    const reason = resource.spec.policy.guarded && objection(match, (n) => winners.get(n));
    if (reason) losers.set(hardware, { resource, reason });
    else for (const number of reach(hardware)) winners.add(number, match);
  }
  return losers;
}

function objection(
  { resource, hardware }: Match,
  ownersOf: (number: number) => readonly Match[],
): string | undefined {
  for (const number of reach(hardware)) {
    const owner = ownersOf(number)
      .find((other) => other.resource === resource || exclude(other.hardware, hardware));
    if (owner === undefined) continue;
    const { path } = ownNodes([...hardware.paths, ...owner.hardware.paths])
      .find(({ entry }) => nodeNumber(entry) === number) ?? { path: "it" };
    const whom = hardware.count > 1 ? "that" : owner.hardware.count > 1 ? "this" : "both";
    return owner.resource === resource
      ? `${path} is offered as ${owner.hardware.name} already`
      : `${path} belongs to ${owner.resource.spec.name}, which is written first; to share it, ` +
        `give ${whom} a count above 1`;
  }
  return undefined;
}
