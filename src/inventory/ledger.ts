import type { Clock } from "../core/clock.ts";
import type { Hardware, Holder } from "../model/hardware.ts";
import { deviceId } from "../core/ids.ts";
import { type Claim, nodeKey, ownLeaves, ownParts } from "./overlaps.ts";
import { genericId, shareIds } from "./ids.ts";

/** The kubelet lists a holder only once its Allocate has returned. */
const ALLOCATING_MS = 2000;

/** Asks the kubelet who holds what. Undefined means that there is no way to ask. */
export type ListHolders = () => Promise<readonly Holder[] | undefined>;

/** Hardware under the IDs that a pod may still hold it by. */
interface LedgerEntry {
  readonly resource: string;
  readonly shared: boolean;
  /** The nodes that a running container has, and the names that a restart would follow. */
  readonly marks: readonly string[];
  /** Each ID that is or may be held, with its holder once that is known. */
  readonly ids: Map<string, Holder | undefined>;
}

/**
 * Keeps hardware from being offered under a new name while a pod holds it under an old one. The
 * kubelet counts only IDs, so it would see a free device.
 */
export class Ledger {
  readonly #listHolders: ListHolders;
  readonly #clock: Clock;
  readonly #allocated = new Map<string, number>();
  #retired: LedgerEntry[] = [];
  #byMark = new Map<string, LedgerEntry[]>();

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
    const ids = new Map(shareIds(spec, hardware).map((id) => [id, undefined]));
    const byPath = spec.format !== "nodeplug" || hardware.attributes === undefined;
    const names = byPath ? ownParts(hardware).map(({ path }) => path) : [hardware.identity];
    const marks = [...nodesOf(hardware), ...names];
    this.#add({ resource: spec.name, shared: hardware.count > 1, marks, ids });
  }

  /** At start, finds exclusive hardware that a pod holds by an ID which is not offered. */
  async inherit(offered: () => readonly Claim[]): Promise<void> {
    const holders = await this.#listHolders().catch(() => undefined);
    if (!holders?.length) return;
    const claims = offered();
    const strays = new Map(holders.map((holder) => [`${holder.resource} ${holder.id}`, holder]));
    for (const { spec, hardware } of claims) {
      for (const id of shareIds(spec, hardware)) strays.delete(`${spec.name} ${id}`);
    }
    for (const { spec, hardware } of strays.size > 0 ? claims : []) {
      // Other formats overlap on purpose, and nothing tells whether a stray ID was a shared one.
      if (spec.format !== "nodeplug" || hardware.count > 1) continue;
      const names = namesOf(hardware);
      const known = new Set(names.flatMap((name) => [deviceId(name), genericId(name, 0)]));
      for (const holder of strays.values()) {
        if (!known.has(holder.id.replace(/#\d+$/, ""))) continue;
        const marks = [...nodesOf(hardware), ...names];
        const ids = new Map([[holder.id, holder]]);
        this.#add({ resource: holder.resource, shared: false, marks, ids });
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
    const kept = this.#retired.filter(({ ids }) => ids.size > 0);
    this.#retired = [];
    this.#byMark = new Map();
    for (const retired of kept) this.#add(retired);
  }

  /** Says which pod keeps the hardware from being offered, if one does. */
  heldBy({ spec, hardware }: Claim): string | undefined {
    if (!this.waiting) return undefined;
    const marks = [...nodesOf(hardware), ...namesOf(hardware)];
    let heldBy;
    for (const retired of new Set(marks.flatMap((mark) => this.#byMark.get(mark) ?? []))) {
      if (retired.resource === spec.name) {
        // An ID that is offered as before is the kubelet's to count, if it kept all its nodes.
        const own = new Set(shareIds(spec, hardware));
        const whole = retired.marks.every((mark) => marks.includes(mark));
        for (const id of whole ? own : []) retired.ids.delete(id);
        if ([...retired.ids.keys()].every((id) => own.has(id))) continue;
      }
      if (retired.shared && hardware.count > 1) continue;
      for (const holder of retired.ids.values()) {
        heldBy = holder
          ? `pod ${holder.namespace}/${holder.pod} still holds it as ${retired.resource}`
          : heldBy ?? `a pod may still hold it as ${retired.resource}`;
      }
    }
    return heldBy;
  }

  #add(retired: LedgerEntry): void {
    this.#retired.push(retired);
    for (const mark of retired.marks) {
      this.#byMark.set(mark, [...this.#byMark.get(mark) ?? [], retired]);
    }
  }
}

/** Its very nodes. Their numbers alone would also stand for whatever is plugged in next. */
function nodesOf(hardware: Hardware): string[] {
  return ownLeaves(hardware).map((leaf) => `${nodeKey(leaf)} ${leaf.entry.stamp}`);
}

/** Everything that some config could name it by. */
function namesOf(hardware: Hardware): string[] {
  const { port = [], serial, address = [] } = hardware.attributes ?? {};
  const paths = ownParts(hardware).flatMap(({ path, target }) => [path, target]);
  const identity = hardware.attributes ? [hardware.identity] : [];
  return [identity, paths, port, address, serial ? `serial-${serial}` : []].flat();
}
