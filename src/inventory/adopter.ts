// *Adopts* IDs: puts into the ledger those that the kubelet shows and the ledger lacks. Their pods
// were admitted by release 0.1.0 or by another plugin, or their records have been lost.
// `adoption.ts` works out what such an ID stands for, and this file gathers the clues for it.

import type { Clock } from "../core/clock.ts";
import { attempt } from "../core/errors.ts";
import { difference } from "../core/values.ts";
import type { LedgerFiles, Version1 } from "../ledger/files.ts";
import type { Ledger } from "../ledger/ledger.ts";
import type { LedgerEntry } from "../model/entry.ts";
import type { Hardware } from "../model/hardware.ts";
import type { HeldEntry } from "../model/held.ts";
import { holderKey, type Shown } from "../model/holder.ts";
import { usualId } from "../model/ids.ts";
import type { Scanned } from "../model/scan.ts";
import { EMPTY_SNAPSHOT, offerOf, type Snapshot } from "../model/snapshot.ts";
import { adopt, type Clues } from "./adoption.ts";

interface AdopterOptions {
  readonly ledger: Ledger;
  readonly files: LedgerFiles;
  readonly clock: Clock;
  /** The kernel's boot ID. */
  readonly boot: string;
  readonly linked: Clues["linked"];
}

/**
 * Adopts IDs. Each pass gives it the offers through `update`, and what it adopts it applies to the
 * ledger at once. An ID that nothing explains is left out, and tried again when hardware appears.
 */
export class Adopter {
  readonly #options: AdopterOptions;
  /** The records of 0.1.0 for the resources that this instance has taken over. */
  readonly #version1 = new Map<string, Version1>();
  #snapshot = EMPTY_SNAPSHOT;
  #resources: readonly Scanned[] = [];
  /** What the kubelet has shown since the last pass, if it has answered. */
  #shown: readonly Shown[] | undefined;
  /**
   * The IDs that are hashes, and are not the hash of any hardware that has been seen yet, by
   * `holderKey`. They are called *unplaced*.
   */
  #unplaced = new Map<string, Shown>();

  constructor(options: AdopterOptions) {
    this.#options = options;
  }

  /**
   * Has the next pass adopt some IDs. Those of earlier answers that are still unplaced are dropped.
   */
  expect(shown: readonly Shown[]): void {
    this.#shown = [...this.#shown ?? [], ...shown];
  }

  /** Takes a pass's offers, and adopts the IDs that are expected or that new hardware explains. */
  update(snapshot: Snapshot, resources: readonly Scanned[]): void {
    const before = this.#unplaced;
    const ids = this.#shown ?? [...before.values()];
    // Trying a hash on a device costs a hash, so an unplaced ID is tried on each device only once.
    const hasNews = before.size > 0 && resources !== this.#resources;
    const fresh = hasNews
      ? difference(exclusiveIn(this.#resources), exclusiveIn(resources)).added
      : [];
    const isAnswered = this.#shown !== undefined;
    this.#snapshot = snapshot;
    this.#resources = resources;
    this.#shown = undefined;
    if (!isAnswered && fresh.length === 0) return;

    this.#unplaced = new Map();
    for (const shown of ids) {
      const key = holderKey(shown);
      // Candidates are asked for only if the ID is a hash, and only then can new hardware explain
      // it.
      let isHash = false;
      const held = this.adopt(shown, () => {
        isHash = true;
        return before.has(key) ? fresh : exclusiveIn(resources);
      });
      if (isHash && !held) this.#unplaced.set(key, shown);
    }
  }

  /**
   * Notes that a pod holds an ID, and returns its entry, which is made if the ledger lacks one.
   *
   * @param candidates The hardware to try, if the ID is a hash.
   */
  adopt(
    shown: Shown,
    candidates = (): readonly Hardware[] => exclusiveIn(this.#resources),
  ): HeldEntry | undefined {
    const { ledger, clock } = this.#options;
    const { resource, id, holder } = shown;
    const entry = ledger.find(resource, id)?.entry ?? this.#guess(shown, candidates);
    if (entry === undefined) return undefined;
    ledger.apply([{ type: "see", entry, id, holder, grantedAt: clock.now() }]);
    return ledger.get(entry.spec, entry.name);
  }

  /**
   * Adopts the IDs in a resource's records from 0.1.0, if it has any.
   *
   * @returns What to call after the next pass, which removes those records if the ledger has them.
   */
  migrate(resource: string): (() => void) | undefined {
    const { files, ledger } = this.#options;
    const version1 = files.readVersion1(resource);
    if (version1 === undefined || version1.damaged) return undefined;
    this.#version1.set(resource, version1);
    for (const id of Object.keys(version1.paths)) {
      if (!ledger.find(resource, id)) this.adopt({ resource, id });
    }
    return () => {
      const own = ledger.live.filter(({ entry }) => entry.spec.name === resource);
      if (own.every((held) => ledger.isStored(held))) attempt(() => files.removeVersion1(resource));
    };
  }

  #guess(
    { resource, id, delivery }: Shown,
    candidates: Clues["candidates"],
  ): LedgerEntry | undefined {
    const { ledger, files, boot, linked } = this.#options;
    const known = this.#snapshot.resources.get(resource);
    const entry = adopt({
      resource,
      id,
      spec: known?.leftover ? undefined : known?.spec,
      offered: known && offerOf(this.#snapshot, resource, usualId(known.spec, id))?.hardware,
      version1: this.#version1.get(resource) ?? files.readVersion1(resource),
      delivery: delivery?.(),
      candidates,
      resourceWith: (name) =>
        this.#resources.find(({ spec, scan }) =>
          spec.policy.guarded && scan.hardware.some((hardware) => hardware.name === name)
        )?.spec,
      isDamaged: (spec, name) => ledger.isDamaged(spec, name),
      linked,
    });
    if (entry === undefined) return undefined;
    // The hardware may have an entry whose count is too low for this share.
    const before = ledger.get(entry.spec, entry.name)?.entry;
    return before ? { ...before, count: Math.max(before.count, entry.count) } : { ...entry, boot };
  }
}

/** The exclusive hardware of the resources that are in nodeplug's format. */
function exclusiveIn(resources: readonly Scanned[]): Hardware[] {
  return resources.flatMap(({ spec, scan }) =>
    spec.policy.guarded ? scan.hardware.filter(({ count }) => count === 1) : []
  );
}
