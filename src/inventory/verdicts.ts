import { type Difference, difference, equal } from "../core/values.ts";
import type { Hardware } from "../model/hardware.ts";
import type { Offer } from "../model/snapshot.ts";

/** What a resource makes of one piece of the hardware that it has scanned. */
export interface Verdict {
  readonly offer: Offer | undefined;
  /** Whether no grant and no other resource has a say in it, so that it stands until it is doubted. */
  readonly isFree: boolean;
}

/** Remembers the verdicts on a resource's hardware, so that a change costs only those it concerns. */
export class Verdicts {
  readonly #offers = new Map<Hardware, Offer | undefined>();
  #hardware: readonly Hardware[] = [];
  #premises: readonly unknown[] = [];
  #doubted = new Set<Hardware>();

  /** Has some hardware judged again at the next update. */
  doubt(hardware: Hardware): void {
    if (this.#offers.has(hardware)) this.#doubted.add(hardware);
  }

  /**
   * Judges the hardware that is new, doubted or not free. Returns how its offers have changed.
   *
   * @param premises What every verdict rests on. If one is another value now, all are judged.
   */
  update(
    hardware: readonly Hardware[],
    premises: readonly unknown[],
    judge: (hardware: Hardware) => Verdict,
  ): Difference<Offer> {
    const offers = this.#offers, doubted = this.#doubted;
    const scanned = difference(this.#hardware, hardware),
      removed: Offer[] = [],
      added: Offer[] = [];
    for (const one of scanned.removed) {
      const offer = offers.get(one);
      if (offer) removed.push(offer);
      offers.delete(one);
      doubted.delete(one);
    }
    const isEdited = premises.some((premise, i) => premise !== this.#premises[i]);
    this.#hardware = hardware;
    this.#premises = premises;
    this.#doubted = new Set();
    for (const one of isEdited ? hardware : [...doubted, ...scanned.added]) {
      const before = offers.get(one), { offer, isFree } = judge(one);
      if (!isFree) this.#doubted.add(one);
      if (offers.has(one) && equal(before, offer)) continue;
      offers.set(one, offer);
      if (before) removed.push(before);
      if (offer) added.push(offer);
    }
    return { removed, added };
  }
}
