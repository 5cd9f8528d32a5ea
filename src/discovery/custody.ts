import type { Clock } from "../core/clock.ts";
import type { Holder } from "../core/hardware.ts";
import { type Claim, nodeKey, ownLeaves } from "./claims.ts";
import { slotIds } from "./slot_ids.ts";

/** The kubelet lists a holder only once its Allocate has returned. */
const ALLOCATING_MS = 2000;

/** Asks the kubelet who holds what. Undefined means that there is no way to ask. */
export type ListHolders = () => Promise<readonly Holder[] | undefined>;

/** Hardware under the names that a pod may still hold it by. */
interface Retired {
  readonly resource: string;
  readonly shared: boolean;
  readonly nodes: readonly number[];
  /** Each ID that is or may be held, with its holder once that is known. */
  readonly ids: Map<string, Holder | undefined>;
}

/**
 * Keeps hardware from being offered under a new name while a pod holds it under an old one. The
 * kubelet counts only IDs, so it would see a free device.
 */
export class Custody {
  readonly #listHolders: ListHolders;
  readonly #clock: Clock;
  readonly #allocated = new Map<string, number>();
  #retired: Retired[] = [];
  #byNode = new Map<number, Retired[]>();

  constructor(listHolders: ListHolders, clock: Clock) {
    this.#listHolders = listHolders;
    this.#clock = clock;
  }

  /** Whether anything waits on a pod, so that the kubelet should be asked again. */
  get waiting(): boolean {
    return this.#retired.length > 0;
  }

  noteAllocation(resource: string, id: string): void {
    this.#allocated.set(`${resource} ${id}`, this.#clock.now());
  }

  /** Notes that hardware may stop being offered as it was. It counts as held until a refresh. */
  retire({ spec, hardware }: Claim): void {
    const ids = new Map(slotIds(spec, hardware).map((id) => [id, undefined]));
    const nodes = ownLeaves(hardware).map(nodeKey);
    this.#add({ resource: spec.name, shared: hardware.count > 1, nodes, ids });
  }

  /** At start, finds hardware whose ID a pod holds under a resource that no longer offers it. */
  async inherit(claims: readonly Claim[]): Promise<void> {
    const holders = await this.#listHolders().catch(() => undefined);
    if (!holders?.length) return;
    // Other formats' IDs, such as "7", say too little about what they name.
    const ours = claims.filter(({ spec, hardware }) =>
      spec.format === "nodeplug" && hardware.count === 1 && spec.source.kind !== "bundle"
    );
    for (const { spec, hardware } of ours) {
      const [id] = slotIds(spec, hardware);
      for (const holder of holders.filter((h) => h.id === id && h.resource !== spec.name)) {
        const nodes = ownLeaves(hardware).map(nodeKey);
        const ids = new Map([[holder.id, holder]]);
        this.#add({ resource: holder.resource, shared: false, nodes, ids });
      }
    }
  }

  /** Lets go of what no pod holds. If the kubelet is there but silent, it lets go of nothing. */
  async refresh(): Promise<void> {
    if (!this.waiting) return;
    const since = this.#clock.now() - ALLOCATING_MS;
    const asked = [...this.#retired];
    let holders;
    try {
      holders = await this.#listHolders();
    } catch {
      return;
    }
    const held = new Map(holders?.map((holder) => [`${holder.resource} ${holder.id}`, holder]));
    for (const [key, at] of this.#allocated) if (at < since) this.#allocated.delete(key);
    for (const retired of asked) {
      for (const id of retired.ids.keys()) {
        const key = `${retired.resource} ${id}`;
        if (held.has(key)) retired.ids.set(id, held.get(key));
        else if (!holders || !this.#allocated.has(key)) retired.ids.delete(id);
      }
    }
    this.#reindex();
  }

  /** Says which pod keeps the hardware from being offered, if one does. */
  objection({ spec, hardware }: Claim): string | undefined {
    if (!this.waiting) return undefined;
    const nodes = ownLeaves(hardware).map(nodeKey);
    let objection;
    for (const retired of new Set(nodes.flatMap((node) => this.#byNode.get(node) ?? []))) {
      if (retired.resource === spec.name) {
        // An ID that is offered as before is the kubelet's to count, if it kept all its nodes.
        const own = new Set(slotIds(spec, hardware));
        const whole = retired.nodes.every((node) => nodes.includes(node));
        for (const id of whole ? own : []) retired.ids.delete(id);
        if ([...retired.ids.keys()].every((id) => own.has(id))) continue;
      }
      if (retired.shared && hardware.count > 1) continue;
      for (const holder of retired.ids.values()) {
        objection = holder
          ? `pod ${holder.namespace}/${holder.pod} still holds it as ${retired.resource}`
          : objection ?? `a pod may still hold it as ${retired.resource}`;
      }
    }
    return objection;
  }

  #add(retired: Retired): void {
    this.#retired.push(retired);
    for (const node of retired.nodes) {
      this.#byNode.set(node, [...this.#byNode.get(node) ?? [], retired]);
    }
  }

  #reindex(): void {
    const kept = this.#retired.filter(({ ids }) => ids.size > 0);
    this.#retired = [];
    this.#byNode = new Map();
    for (const retired of kept) this.#add(retired);
  }
}
