import type { Device } from "../core/device.ts";
import { byId, difference } from "../core/values.ts";
import { LINGER_MS, MAX_LINGERING } from "../decide/lingering.ts";

/**
 * Keeps the devices that a scan no longer gives in its list, so that their pods' status shows the
 * loss.
 */
export class LostDevices<D extends Device> {
  #present: readonly D[] = [];
  /** Oldest first. */
  readonly #lost = new Map<string, { readonly device: D; readonly since: number }>();

  /** When the next lost device is due to leave the list. Infinity if there is none. */
  get nextExpiry(): number {
    const [oldest] = this.#lost.values();
    return (oldest?.since ?? Infinity) + LINGER_MS;
  }

  /**
   * The devices that are there and those that have lately gone, in order of ID.
   *
   * @param failure Why the scan gave none, if it threw. Nothing is then known to have gone.
   */
  update(present: readonly D[], now: number, failure?: string): D[] {
    const { removed, added } = difference(this.#present, present), lost = this.#lost;
    const ids = new Set(added.map(({ id }) => id)), gone = removed.filter(({ id }) => !ids.has(id));
    this.#present = present;
    // When very many devices go at once, they all stay listed although that passes the limit. Any
    // that are there now count against them, so that churn cannot grow the list.
    const room = Math.max(MAX_LINGERING, gone.length - present.length);
    for (const device of gone) lost.set(device.id, { device, since: now });
    for (const [id, { since }] of lost) {
      if (ids.has(id) || now - since >= LINGER_MS) lost.delete(id);
    }
    for (const id of gone.length > 0 ? lost.keys() : []) if (lost.size > room) lost.delete(id);
    const state = { healthy: false, reason: failure ?? "it is gone" };
    return [...present, ...Array.from(lost.values(), ({ device }) => ({ ...device, ...state }))]
      .sort(byId);
  }
}
