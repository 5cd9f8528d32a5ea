import type { Clock } from "../core/clock.ts";
import { equal } from "../core/values.ts";
import type { Host } from "../host/host.ts";
import type { Holders } from "../ledger/holders.ts";
import type { Ledger } from "../ledger/ledger.ts";
import type { Hardware, Miss } from "../model/hardware.ts";
import { shareOf, usualId } from "../model/ids.ts";
import { reach } from "../model/reach.ts";
import type { Offer, ResourceSnapshot } from "../model/snapshot.ts";
import type { ResourceSpec } from "../model/spec.ts";
import type { Tracked } from "./binding.ts";
import type { Bindings } from "./bindings.ts";
import { Offers, unavailable, type Usage } from "./offers.ts";
import type { Overlaps } from "./overlaps.ts";
import { Scanner } from "./scanner.ts";
import { type Verdict, Verdicts } from "./verdicts.ts";

/** How soon to scan again after a failure. */
const RETRY_MS = 5000;
/** The problem of a held ID that an edit has left out. */
export const UNOFFERED =
  "the config no longer offers it, and it is listed only for the pod that holds it";

const RENAMED: Verdict = { offer: undefined, isFree: false };

/** The parts of the inventory that all resources share. */
export interface Shared {
  readonly host: Host;
  readonly overlaps: Overlaps;
  readonly ledger: Ledger;
  readonly bindings: Bindings;
  readonly holders: Holders;
  readonly usage: Usage;
  readonly clock: Clock;
}

/** One resource: what it matches, less what others have, plus what its own pods hold. */
export class Resource extends Scanner {
  readonly offers: Offers;
  readonly verdicts = new Verdicts();
  /** Undefined until its first update. */
  snapshot: ResourceSnapshot | undefined;
  /** Whether hardware is kept from new pods only because a pod may hold it. */
  waiting = false;
  /** Its grants that need offers of their own, as their hardware has moved, gone or left the config. */
  displaced = new Set<Tracked>();
  readonly #shared: Shared;
  /** The offers of its displaced grants. */
  #displacedOffers: readonly Offer[] = [];
  #cancelTimer: (() => void) | undefined;

  constructor(spec: ResourceSpec, shared: Shared, onStale: () => void) {
    super(spec, shared, onStale);
    this.offers = new Offers(shared.usage);
    this.#shared = shared;
  }

  /** Whether the config lacks it. */
  get leftover(): boolean {
    return this.order === Infinity;
  }

  /** How much of its hardware is found and has no healthy offer. */
  withheld(): number {
    const { hardware, reserved = [] } = this.scan;
    const offered = new Set(
      this.offers.all.filter(({ healthy }) => healthy).map(({ name }) => name),
    );
    return Math.max(0, hardware.length + reserved.length - offered.size);
  }

  /** Whether a grant is for hardware that the scan offers anyway, just as it was granted. */
  isInPlace({ booking, hardware }: Tracked): boolean {
    const { entry } = booking;
    if (entry.ended || !entry.spec.policy.guarded) return true;
    if (booking.uncountedIds(this.spec.dra).length > 0) return false;
    if (!hardware || entry.spec !== this.spec || entry.count !== hardware.count) return false;
    const [number = NaN] = reach(hardware);
    const { overlaps } = this.#shared;
    return overlaps.matchesOf(number).some((match) =>
      match.resource === this && equal(match.hardware, hardware) &&
      !overlaps.whyLost(match.hardware) &&
      !this.scan.reserved?.includes(match.hardware)
    );
  }

  /** Brings the offers up to date. The snapshot stays the same object if they have not changed. */
  update(): void {
    const { clock } = this.#shared, { spec, offers } = this, misses = this.#updateOffers();
    const startCheck = (spec.policy.startCheck && !this.leftover) ||
      [...this.displaced].some(({ booking }) => booking.entry.spec.policy.startCheck);
    const { leftover } = this, driver = leftover ? undefined : spec.dra;
    const held = [...this.displaced].map(({ booking }) => booking);
    const byPlugin = (!leftover && !driver) || held.some(({ sightings }) => sightings.size > 0);
    const claims = held.flatMap(({ entry }) => entry.claims ?? []);
    const drivers = [...new Set([driver ?? [], claims.map(({ claim }) => claim.driver)].flat())];
    const snapshot = { spec, offers: offers.all, misses, startCheck, leftover, byPlugin, drivers };
    const isSame = this.snapshot?.spec === spec && this.snapshot.offers === offers.all &&
      equal(this.snapshot, snapshot);
    if (!isSame) this.snapshot = snapshot;

    this.#cancelTimer?.();
    const ms = this.state === "failed" ? RETRY_MS : offers.nextExpiry - clock.now();
    if (ms < Infinity) this.#cancelTimer = clock.after(ms, () => this.reader.wake());
  }

  close(): void {
    this.clear();
    this.offers.reset();
    this.#cancelTimer?.();
  }

  /** Returns the misses. */
  #updateOffers(): Miss[] {
    const { ledger, bindings, overlaps, clock } = this.#shared,
      { spec, scan, offers, verdicts } = this;
    const own = ledger.live(spec.name).flatMap((booking) => bindings.get(booking) ?? []);
    this.displaced = new Set(own.filter((binding) => !this.isInPlace(binding)));
    this.waiting = false;
    const unshared = scan.lack ?? scan.shared?.map((hardware) => {
      const reason = overlaps.whyLost(hardware) ?? this.#whyHeld(hardware, undefined, false);
      return reason && `it comes with ${hardware.name}, and ${reason}`;
    }).find((reason) => reason);
    // The kubelet's topology manager never picks a device with no NUMA node from among ones that have.
    offers.topology = scan.hardware.every(({ numa }) => numa !== undefined);
    const before = this.#displacedOffers;
    const moved = [...this.displaced].flatMap((binding) => this.#offersOf(binding, unshared));
    if (!equal(before, moved)) this.#displacedOffers = moved;

    // Hardware that is offered under a held ID is not offered, or missed, under its usual one.
    const renamed = new Set(
      moved.flatMap(({ hardware }) => hardware ? reach(hardware) : [])
        .flatMap((number) => overlaps.matchesOf(number)).map(({ hardware }) => hardware),
    );
    const granted = own.flatMap(({ booking }) => offers.named(booking.entry.name))
      .flatMap(({ hardware }) => hardware ?? []);
    for (const hardware of [...renamed, ...granted]) verdicts.doubt(hardware);
    const heldBack: Miss[] = [];
    const { removed, added } = verdicts.update(
      scan.hardware,
      [spec, unshared, offers.topology],
      (hardware) => renamed.has(hardware) ? RENAMED : this.#judge(hardware, unshared, heldBack),
    );
    const misses = [
      ...scan.misses.filter(({ name }) => !moved.some((o) => o.healthy && o.name === name)),
      ...heldBack.sort((a, b) => a.subject < b.subject ? -1 : 1),
    ];
    const changes = {
      removed: [...before, ...removed],
      added: [...this.#displacedOffers, ...added],
    };
    offers.update(changes, misses, clock.now());
    return misses;
  }

  /** Adds to `misses` why the hardware is not offered, if it is not. */
  #judge(hardware: Hardware, unshared: string | undefined, misses: Miss[]): Verdict {
    const { ledger, bindings, overlaps } = this.#shared,
      { spec, offers } = this,
      { name } = hardware;
    const booking = ledger.get(spec, name), binding = booking && bindings.get(booking);
    const taken = binding && this.displaced.has(binding) ? binding : undefined;
    const reason = overlaps.whyLost(hardware) ?? unshared ??
      (spec.policy.guarded
        ? this.#whyHeld(hardware, taken ? undefined : binding, !binding)
        : undefined) ??
      (taken && this.#wait(taken, "its ID is held for other hardware: "));
    if (reason === undefined) {
      return { offer: asHeld(offers.of(spec, hardware), binding), isFree: !binding };
    }
    misses.push({ subject: name, reason });
    const isHeld = binding && !taken && binding.booking.entry.spec.policy.guarded;
    const offer = isHeld ? unavailable(name, binding.booking.listedIds(), reason) : undefined;
    return { offer, isFree: false };
  }

  #offersOf(binding: Tracked, unshared: string | undefined): Offer[] {
    const { booking, hardware, finding } = binding, { name, spec } = booking.entry;
    const held = booking.listedIds();
    if (
      !hardware || !finding.hardware || !finding.selected || spec !== this.spec || this.leftover
    ) {
      return [unavailable(name, held, binding.problem ?? hardware?.problem ?? UNOFFERED)];
    }
    const spare = held.filter((id) => shareOf(id) >= hardware.count);
    const problem = hardware.problem ?? this.#shared.overlaps.whyTaken(this, hardware) ??
      unshared ??
      this.#whyHeld(hardware, binding, false) ??
      (hardware.count === 1 && spare.length > 0
        ? this.#wait(binding, "count is lowered, and ")
        : undefined);
    const offer = this.offers.of(spec, hardware, problem);
    return [
      ...problem ? [offer] : this.#withoutUncounted(offer, binding),
      ...spare.length > 0 ? [unavailable(name, spare, UNOFFERED)] : [],
    ];
  }

  /** Keeps back the IDs that pods hold through the other front end, as Kubernetes would not. */
  #withoutUncounted(offer: Offer, binding: Tracked): Offer[] {
    const uncounted = new Set(binding.booking.uncountedIds(this.spec.dra));
    const held = [...offer.ids].filter((id) => uncounted.has(id));
    if (held.length === 0) return [offer];
    const way = this.spec.dra ? "before dra was set" : "with dra";
    const problem = this.#wait(binding, `it was granted ${way}, and `);
    const ids = [...offer.ids].filter((id) => !uncounted.has(id));
    const kept = { ...offer, ids: held, healthy: false, problem };
    return ids.length > 0 ? [{ ...offer, ids }, kept] : [kept];
  }

  #whyHeld(hardware: Hardware, own: Tracked | undefined, free: boolean): string | undefined {
    const holder = this.#shared.bindings.heldBy(hardware, own, free);
    return holder &&
      this.#wait(holder, holder.hardware ? "" : "it may be a device that is missing: ");
  }

  #wait({ booking }: Tracked, preface: string): string {
    this.waiting = true;
    return preface + booking.describe() + this.#shared.holders.advice;
  }
}

/** The offer with each ID spelt as a pod holds it, or the kubelet would count that share as free. */
function asHeld(offer: Offer, binding: Tracked | undefined): Offer {
  if (binding?.spec.policy.ids !== "number") return offer;
  const held = new Map(
    [...binding.booking.sightings.keys()].map((id) => [usualId(binding.spec, id), id] as const)
      .filter(([usual, id]) => usual !== id),
  );
  return held.size > 0 ? { ...offer, ids: [...offer.ids].map((id) => held.get(id) ?? id) } : offer;
}
