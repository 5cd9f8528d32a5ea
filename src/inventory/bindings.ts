import { type HostNode, nodeNumber } from "../core/host_node.ts";
import { equal } from "../core/values.ts";
import { Reader } from "../host/readers.ts";
import type { Booking } from "../ledger/booking.ts";
import type { Ledger } from "../ledger/ledger.ts";
import { isNamedBy, type LedgerEntry, responsesOf } from "../model/entry.ts";
import type { Found } from "../model/finding.ts";
import type { DevicePath, Hardware } from "../model/hardware.ts";
import { exclude, ownNodes, reach, sharedReach } from "../model/reach.ts";
import { grantedPaths } from "../model/responses.ts";
import { renumbered } from "../model/stale.ts";
import {
  createBinding,
  findHardware,
  hasGrown,
  type Surroundings,
  type Tracked,
} from "./binding.ts";
import { Holdings } from "./holdings.ts";
import type { Overlaps } from "./overlaps.ts";

/** How the paths in `with` use their nodes. */
const SHARING = { count: Infinity };

/** Options for {@linkcode Bindings}. */
export interface BindingsOptions extends Surroundings {
  readonly ledger: Ledger;
  readonly overlaps: Overlaps;
  readonly onStale: () => void;
}

/**
 * Keeps each grant bound to its hardware, and says which nodes that takes out of other hands. Its rule
 * is to deliver only what surely is the granted device, and to hold back whatever may be.
 */
export class Bindings {
  /** The grants whose hardware is there, but is another pod's or an earlier resource's. */
  readonly blocked = new Set<Tracked>();
  readonly #options: BindingsOptions;
  readonly #bindings = new Map<Booking, Tracked>();
  readonly #holdings = new Holdings();
  readonly #stale = new Set<Tracked>();
  readonly #unjudged = new Set<Tracked>();

  constructor(options: BindingsOptions) {
    this.#options = options;
  }

  get(booking: Booking): Tracked | undefined {
    return this.#bindings.get(booking);
  }

  /** The grants that keep `hardware` from a new pod. Only free hardware yields to mere suspicion. */
  heldBy(hardware: Hardware, own: Tracked | undefined, free: boolean): Tracked | undefined {
    if (this.#bindings.size === 0) return undefined;
    return this.#holdings.holderOf(reach(hardware), hardware, own, free);
  }

  /** Whether another grant that excludes this one has the node too, as after a write that failed. */
  isDisputed(binding: Tracked, node: HostNode): boolean {
    return this.#holdings.at(nodeNumber(node.entry)).some(({ booking: { entry }, alive }) =>
      entry !== binding.booking.entry && entry.spec.policy.guarded &&
      exclude(entry, binding.booking.entry) && alive.some(({ path }) => path === node.path)
    );
  }

  /** Has a grant's hardware read afresh, and with it that of any grant that stands in its way. */
  invalidate(booking: Booking): void {
    const binding = this.#bindings.get(booking);
    const rivals = binding?.suspects.flatMap((number) => this.#holdings.at(number)) ?? [];
    for (const { reader } of binding ? new Set([binding, ...rivals]) : []) {
      reader.invalidate();
      reader.wake();
    }
  }

  /** Takes the ledger's changes, and looks for the hardware of each grant that is stale. */
  find(): void {
    const { ledger, host, onStale } = this.#options;
    for (const booking of ledger.changed) {
      ledger.changed.delete(booking);
      const binding = this.#bindings.get(booking) ?? this.#bind(booking, onStale);
      this.#stale.add(binding);
    }
    for (const binding of this.#stale) {
      this.#stale.delete(binding);
      this.#unjudged.add(binding);
      if (binding.booking.entry.ended) binding.reader.release();
      else host.track(binding.reader, () => findHardware(binding, this.#options));
    }
  }

  /**
   * Decides which grants may have what was found for them.
   *
   * @param moved Whether scans have changed, which may free what a grant was kept from.
   * @param onChange Is told each grant that was judged, and the nodes that it took or let go of.
   */
  judge(moved: boolean, onChange: (binding: Tracked, numbers: readonly number[]) => void): void {
    if (!moved && this.#unjudged.size === 0) return;
    const batch = [...new Set([...this.#unjudged, ...this.blocked])];
    this.#unjudged.clear();
    const { overlaps } = this.#options;
    const numbersOf = ({ holds, suspects, shares }: Tracked): number[] => [
      ...holds,
      ...suspects,
      ...shares.filter((n) => overlaps.matchesOf(n).some(({ hardware }) => hardware.count === 1)),
    ];
    const before = batch.map(numbersOf);
    // Two devices may have swapped numbers, so each first lets go of all but the nodes that it has.
    for (const binding of batch) {
      const { booking, alive, covers } = binding;
      const numbers = [...alive.map(({ entry }) => nodeNumber(entry)), ...covers];
      this.#holdings.hold(binding, booking.entry.ended ? [] : numbers, []);
    }
    const ranks = new Map(batch.map((binding) => {
      const { hardware, sure } = binding.finding as Partial<Found>;
      return [binding, hasGrown(binding) ? -1 : +(!!hardware && !!sure)];
    }));
    const rank = (binding: Tracked): number => ranks.get(binding) ?? 0;
    for (const binding of batch.toSorted((a, b) => rank(b) - rank(a))) this.#judge(binding);
    for (const [i, binding] of batch.entries()) {
      onChange(binding, [...before[i] ?? [], ...numbersOf(binding)]);
    }
  }

  #bind(booking: Booking, onStale: () => void): Tracked {
    const reader = new Reader(() => {
      this.#stale.add(binding);
      onStale();
    });
    const binding = createBinding(booking, reader);
    this.#bindings.set(booking, binding);
    return binding;
  }

  #judge(binding: Tracked): void {
    const { ledger } = this.#options, { booking, finding, holds, hardware, delivered } = binding;
    let { entry } = booking;
    this.blocked.delete(binding);
    binding.hardware = binding.delivered = binding.present = undefined;
    if (entry.ended) {
      this.#holdings.share(binding, []);
      return void this.#bindings.delete(booking);
    }
    const { follow } = binding.spec;
    if (follow !== entry.spec.follow) {
      entry = ledger.put({ ...entry, spec: { ...entry.spec, follow } }).entry;
    }
    if (finding.hardware === undefined) {
      binding.problem = finding.problem;
      this.#holdings.hold(binding, holds, finding.suspects);
      if (finding.keys) ledger.put({ ...entry, keys: finding.keys });
      return;
    }
    const paths = this.#deliverable(binding, finding);
    // Another format's pod has no start check, so it gets whatever is there.
    binding.problem = entry.spec.policy.guarded ? this.#whyNot(binding, finding, paths) : undefined;
    if (binding.problem) {
      this.blocked.add(binding);
      const alive = new Set(binding.alive.map(({ path }) => path));
      const lasting = paths
        .map((one) => ({ ...one, nodes: one.nodes.filter(({ path }) => alive.has(path)) }))
        .filter(({ nodes }) => nodes.length > 0);
      binding.present = { ...finding.hardware, name: entry.name, paths: lasting };
      return this.#holdings.hold(binding, holds, reach({ ...finding.hardware, paths }));
    }
    const named = { ...finding.hardware, name: entry.name };
    const offered = { ...named, paths: named.paths.filter(({ retained }) => !retained) };
    const given = { ...named, paths };
    binding.hardware = [hardware, finding.hardware].find((old) => equal(old, offered)) ?? offered;
    binding.delivered = [delivered, binding.hardware].find((old) => equal(old, given)) ?? given;
    binding.present = binding.delivered;
    this.#holdings.hold(binding, [...new Set([...holds, ...reach(given)])], finding.suspects ?? []);
    this.#holdings.share(binding, sharedReach(paths));
    ledger.put(this.#followed(binding, finding, paths));
  }

  /** The hardware's paths that a container gets. Only CDI and following can add to a response. */
  #deliverable(binding: Tracked, found: Found): readonly DevicePath[] {
    const responses = responsesOf(binding.booking.entry), { paths } = found.hardware;
    const granted = responses.flatMap(({ paths }) => paths), own = ownNodes(paths);
    const kept = paths.filter((path) => granted.some((other) => isNamedBy(other, path)));
    // A renumbered VFIO group has none of its granted paths, and is still the pod's.
    const isMoved = !granted.some(({ role }) => role) &&
      !kept.some(({ nodes }) => own.includes(nodes[0] as HostNode));
    if (kept.length === paths.length) return paths;
    const mayGrow = binding.spec.follow ||
      responses.some(({ cdi, paths }) => cdi === "only" || paths.length === 0);
    // A path that is new may be someone else's.
    const doubtful = { ...found, hardware: { ...found.hardware, covers: [] }, sure: false };
    return paths.filter((path) =>
      kept.includes(path) || (isMoved && !path.shared) ||
      (mayGrow && !this.#whyNot(binding, doubtful, [path]))
    );
  }

  #whyNot(binding: Tracked, found: Found, paths: readonly DevicePath[]): string | undefined {
    const { overlaps, configured } = this.#options, { booking, holds } = binding;
    const owned = paths.filter(({ shared }) => !shared);
    const fresh = owned.filter(({ nodes }) =>
      !nodes.every(({ entry }) => holds.includes(nodeNumber(entry)))
    );
    // What a pod's nodes cover is no news while it has one of those nodes already.
    const covers = fresh.length === owned.length ? found.hardware.covers : [];
    const own = new Set(reach({ paths, covers }));
    const numbers = reach({ paths: fresh, covers }).filter((number) => own.has(number));
    const other = this.#holdings.holderOf(numbers, booking.entry, binding, hasGrown(binding)) ??
      this.#holdings.holderOf(sharedReach(paths), SHARING, binding, false);
    if (other) return `${other.booking.describe()}. The container starts once that pod has gone`;
    const resource = found.sure || numbers.length === 0 ? undefined : configured(booking.resource);
    const { count } = booking.entry;
    const taken = resource && overlaps.whyTaken(resource, { ...found.hardware, count, paths });
    return taken &&
      `what is there may be other hardware, and ${taken.split(";")[0]}. Delete the pod`;
  }

  /** The entry with the keys, nodes and spec that its hardware has now. */
  #followed(binding: Tracked, found: Found, paths: readonly DevicePath[]): LedgerEntry {
    const { booking, spec, alive } = binding, { entry } = booking;
    const { hardware, keys, selected, settling } = found;
    const nodes = new Map(
      [...alive, ...ownNodes(paths)].map(({ path, entry: { stamp } }) => [path, { path, stamp }]),
    );
    const resizes = selected && spec.policy.guarded && hardware.count !== entry.count &&
      !booking.exceeds(hardware.count) &&
      !this.#holdings.holderOf(binding.holds, hardware, binding, false);
    // The response of an adopted ID is taken to have named what the hardware first shows.
    const responses = entry.responses.map((response) =>
      response.paths.length > 0 || settling
        ? response
        : { ...response, paths: grantedPaths(hardware) }
    );
    const count = resizes ? hardware.count : entry.count, { boot } = this.#options;
    const numbers = spec.policy.startCheck
      ? renumbered(entry.boot === boot ? entry : {}, paths, () => booking.pluginIds())
      : { numbers: undefined, stale: undefined };
    return { ...entry, ...numbers, spec, keys, nodes: [...nodes.values()], boot, count, responses };
  }
}
