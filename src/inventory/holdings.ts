import { MultiMap } from "../core/values.ts";
import type { Hardware } from "../model/hardware.ts";
import { exclude } from "../model/reach.ts";
import type { Tracked } from "./binding.ts";

/** Which grants have each node, by its number. */
export class Holdings {
  readonly #byNumber = new MultiMap<number, Tracked>();
  readonly #sharers = new Map<number, Set<Tracked>>();

  /** The grants that have a node, or whose missing hardware it may be. */
  at(number: number): readonly Tracked[] {
    return this.#byNumber.get(number);
  }

  /**
   * The grant, other than `own`, that keeps one of some nodes from `user`.
   *
   * @param suspected Whether a node that only may be a grant's counts too.
   */
  holderOf(
    numbers: readonly number[],
    user: Pick<Hardware, "count">,
    own: Tracked | undefined,
    suspected: boolean,
  ): Tracked | undefined {
    for (const number of numbers) {
      for (const other of this.#byNumber.get(number)) {
        if (other === own || !exclude(other.booking.entry, user)) continue;
        if (suspected || other.holds.includes(number)) return other;
      }
      for (const other of user.count === 1 ? this.#sharers.get(number) ?? [] : []) {
        if (other !== own) return other;
      }
    }
    return undefined;
  }

  /** Sets the nodes that came with a grant's hardware. */
  share(binding: Tracked, shares: readonly number[]): void {
    for (const number of binding.shares) {
      const sharers = this.#sharers.get(number);
      if (sharers?.delete(binding) && sharers.size === 0) this.#sharers.delete(number);
    }
    for (const number of binding.shares = shares) {
      this.#sharers.set(number, (this.#sharers.get(number) ?? new Set<Tracked>()).add(binding));
    }
  }

  /** Sets the nodes that a grant has, and those that may be its missing hardware. */
  hold(binding: Tracked, holds: readonly number[], suspects: readonly number[]): void {
    for (const number of [...binding.holds, ...binding.suspects]) {
      this.#byNumber.remove(number, (other) => other === binding);
    }
    Object.assign(binding, { holds, suspects });
    for (const number of [...holds, ...suspects]) this.#byNumber.add(number, binding);
  }
}
