// Logs and counts stale containers. A container keeps the device numbers that it started with. If
// its device is replugged and gets other numbers, its device files lead nowhere or to other
// hardware until it restarts. The daemon knows which device IDs are stale, and asks the kubelet who
// has them.

import type { Clock } from "../core/clock.ts";
import type { Logger } from "../core/logger.ts";
import { Timers } from "../core/timers.ts";
import type { Binding } from "../model/binding.ts";
import { type Holder, holderKey, holdersOf, type Shown } from "../model/holder.ts";
import { STALE } from "../model/stale.ts";
import { MAX_LINES } from "./resource_log.ts";

/**
 * How long to wait after a change. A device's files appear one by one, and with `follow` the
 * container is put right meanwhile.
 */
const FIRST_LOOK_MS = 1000;
/** The kubelet does not tell a plugin when a pod ends, so it is asked again this often. */
const NEXT_LOOK_MS = 30_000;

/** Options for {@linkcode StaleHolders}. */
interface StaleHoldersOptions {
  readonly clock: Clock;
  readonly logger: Logger;
  /** The stale IDs of the resources that this instance serves. */
  readonly ids: () => readonly Shown[];
  readonly list: () => Promise<readonly Holder[]>;
}

/** The containers whose device files no longer lead to their devices. */
export class StaleHolders {
  readonly #options: StaleHoldersOptions;
  readonly #timers: Timers;
  #stale = new Map<string, Shown>();
  /**
   * The grants that have just turned stale, by their keys. All grants share one timer, which may
   * fire a moment after a replug and before the container has been followed. So these are not named
   * until their own second is up.
   */
  readonly #recent = new Map<string, { readonly since: number; readonly ids: readonly string[] }>();

  constructor(options: StaleHoldersOptions) {
    this.#options = options;
    this.#timers = new Timers(options.clock);
  }

  count(resource: string): number {
    return [...this.#stale.values()].filter((stale) => stale.resource === resource).length;
  }

  /** Takes the grants that have changed. */
  update(grants: readonly Binding[]): void {
    for (const { key, entry: { spec }, staleIds } of grants) {
      const since = this.#recent.get(key)?.since ?? this.#options.clock.now();
      const ids = staleIds.map((id) => holderKey({ resource: spec.name, id }));
      if (ids.length > 0) this.#recent.set(key, { since, ids });
      else this.#recent.delete(key);
    }
    const isNews = grants.some(({ entry, staleIds }) =>
      staleIds.length > 0 || this.count(entry.spec.name) > 0
    );
    if (isNews) this.lookSoon();
  }

  lookSoon(): void {
    if (!this.#timers.has("soon")) this.#timers.set("soon", FIRST_LOOK_MS, () => this.#look(true));
  }

  close(): void {
    this.#timers.close();
  }

  /**
   * @param isFirst Whether to look again even if the kubelet names no holder, since one that has
   *   just started lists no pods.
   */
  async #look(isFirst: boolean): Promise<void> {
    const { ids, list, logger } = this.#options;
    const listed = ids().length > 0 ? await list().catch(() => undefined) : [];
    // With no answer from the kubelet, each ID stands for a container.
    const now = this.#withoutRecent(ids()), before = this.#stale;
    const stale: Shown[] = listed
      ? holdersOf(now, listed).map((holder) => ({ ...holder, holder }))
      : [...before.values()].filter((old) => now.some((id) => holderKey(id) === holderKey(old)));
    const named = new Set(stale.map(holderKey));
    if (!listed) stale.push(...now.filter((id) => !named.has(holderKey(id))));
    this.#stale = new Map(stale.map((one) => [containerKey(one), one]));
    const news = [...this.#stale].filter(([key]) => !before.has(key)).slice(0, MAX_LINES);
    for (const [, { resource, id, holder }] of news) {
      const who = holder &&
        { pod: `${holder.namespace}/${holder.pod}`, container: holder.container };
      logger.warn("A container is stale", { resource, id, ...who, reason: `it ${STALE}` });
    }
    if ((isFirst ? now : stale).length > 0) {
      this.#timers.set("later", NEXT_LOOK_MS, () => this.#look(false));
    }
  }

  /**
   * Leaves out the IDs that may be put right in a moment, unless they are named already, and looks
   * again for those.
   */
  #withoutRecent(ids: readonly Shown[]): Shown[] {
    const now = this.#options.clock.now();
    for (const [key, { since }] of this.#recent) {
      if (now - since >= FIRST_LOOK_MS) this.#recent.delete(key);
    }
    if (this.#recent.size > 0) this.lookSoon();
    const spared = new Set([...this.#recent.values()].flatMap(({ ids }) => ids));
    for (const named of this.#stale.values()) spared.delete(holderKey(named));
    return ids.filter((id) => !spared.has(holderKey(id)));
  }
}

function containerKey({ resource, id, holder }: Shown): string {
  return [resource, ...holder ? [holder.namespace, holder.pod, holder.container] : [id]].join(" ");
}
