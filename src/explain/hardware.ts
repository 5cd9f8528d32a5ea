// Lists each piece of hardware once, with its state, for `nodeplug devices`. The inventory's
// snapshot has it in up to three places: in an offer if it is in the kubelet's list, in a binding
// if a pod has it, and in a miss if it is held back.

import { groupBy } from "../core/values.ts";
import type { Host } from "../host/host.ts";
import { EXCLUDED, OVERLAPS_EXCLUDED } from "../kinds/select.ts";
import { type Binding, bindingOf, byResource } from "../model/binding.ts";
import { plugOf } from "../model/condition.ts";
import { claimsWithShares } from "../model/entry.ts";
import type { Hardware, Miss } from "../model/hardware.ts";
import { heldIds, nameInResource } from "../model/held.ts";
import type { Holder } from "../model/holder.ts";
import { shareId } from "../model/ids.ts";
import { type Offer, type Snapshot, VANISHED } from "../model/snapshot.ts";
import type { ResourceSpec } from "../model/spec.ts";
import { describeGone, describeGranted, describeName, Describer } from "./description.ts";
import type { Description, ExplainedMiss, ListedHardware } from "./explanation.ts";

/** Options for {@linkcode listHardware}. */
interface ListOptions {
  readonly host: Host;
  /**
   * The containers that have an ID. Undefined if the kubelet cannot be asked, in which case
   * nodeplug's own record of its grants, the ledger, must be believed.
   */
  readonly holdersOf: ((resource: string, id: string) => readonly Holder[]) | undefined;
}

/**
 * One piece of hardware: its offers, and its grant if a pod has it. It has several offers when its
 * shares differ in health, as when an edit has lowered `count` below what pods hold.
 */
interface Listing {
  readonly spec: ResourceSpec;
  readonly offers: readonly [Offer, ...Offer[]];
  readonly binding: Binding | undefined;
}

/** The hardware of each resource in turn, including the resources that only pods still hold. */
export async function* listHardware(
  { resources, bindings }: Snapshot,
  { host, holdersOf }: ListOptions,
): AsyncGenerator<ListedHardware> {
  const describer = new Describer(host);
  for (const { spec, offers: all, misses } of resources.values()) {
    const heldBack = misses.filter((miss) => sortOfMiss(miss) === "hardware");
    const heldBackNames = new Set(heldBack.map(({ name, subject }) => name ?? subject));
    const grants = byResource(bindings).get(spec.name);
    const shown = new Set<string>();
    for (const [name, offers] of groupBy(all, ({ name }) => name)) {
      const [id = name] = offers[0].ids;
      const binding = grants?.get(nameInResource(spec, name)) ??
        (offers[0].hardware ? undefined : bindingOf(bindings, spec.name, id));
      const listing = { spec, offers, binding }, present = presentIn(listing);
      // Hardware that is held back stays in the kubelet's list for a while, as if it had gone. Its
      // miss has the true reason, and gets the line below.
      if (!present && !binding && heldBackNames.has(name)) continue;
      shown.add(present ? plugOf(present) : name);
      const use = useOf(listing, holdersOf);
      const description = present
        ? await describer.describe(spec, present)
        : lastSeen(listing, host);
      yield { resource: spec.name, id, ...description, ...stateOf(listing, use), ...use };
    }
    for (const { subject, name = subject, reason, hardware } of heldBack) {
      if (shown.has(hardware ? plugOf(hardware) : name)) continue;
      yield {
        resource: spec.name,
        id: hardware ? shareId(spec, hardware) : name,
        ...hardware ? await describer.describe(spec, hardware) : describeName(subject),
        ...{ state: "withheld", reason, shares: hardware?.count ?? 1 },
        ...{ held: 0, free: 0, holders: [] },
      };
    }
  }
}

/** What a miss means to the person who wrote the config. */
export function sortOfMiss(
  { reason, name, hardware, isTaken, minor }: Miss,
): ExplainedMiss["sort"] {
  if (isTaken || reason === EXCLUDED || reason === OVERLAPS_EXCLUDED) return "intended";
  if (hardware ?? name) return "hardware";
  return minor ? "hint" : "lacking";
}

/** The hardware behind some IDs, if it is plugged in. Its pod may still have to wait for it. */
function presentIn({ offers, binding }: Listing): Hardware | undefined {
  const offered = offers.find(({ hardware }) => hardware)?.hardware;
  return offered ?? (binding?.away ? undefined : binding?.finding.hardware);
}

function lastSeen({ spec, offers: [{ was }], binding }: Listing, host: Host): Description {
  if (binding) return describeGranted(binding, host);
  return was ? describeGone(spec, was) : describeName(undefined);
}

function useOf(
  { spec, offers, binding }: Listing,
  holdersOf: ListOptions["holdersOf"],
): Pick<ListedHardware, "shares" | "held" | "free" | "holders"> {
  const ids = offers.flatMap(({ ids }) => [...ids]);
  const holders = ids.flatMap((id) => holdersOf?.(spec.name, id) ?? []);
  // The ledger may still have a grant whose pod has gone, since it asks the kubelet only when
  // something waits on the answer. So the kubelet's list is used if there is one.
  const claimed = binding ? claimsWithShares(binding.entry).flatMap(({ ids }) => ids) : [];
  const granted = binding && !holdersOf ? heldIds(binding) : claimed;
  const held = new Set([...holders.map(({ id }) => id), ...granted]);
  const free = offers.flatMap(({ ids, healthy }) => healthy ? [...ids] : [])
    .filter((id) => !held.has(id));
  const shares = Math.max(ids.length, binding?.entry.count ?? 0);
  return { shares, held: held.size, free: free.length, holders };
}

function stateOf(
  { offers, binding }: Listing,
  { held }: Pick<ListedHardware, "held">,
): Pick<ListedHardware, "state" | "reason"> {
  const problem = offers.find(({ problem }) => problem)?.problem;
  const isThere = offers.some(({ hardware }) => hardware);
  if (!isThere && (binding ? binding.away : problem === VANISHED)) {
    return { state: "away", reason: problem };
  }
  // Its own pods cannot restart on it, so it is of no use to them either.
  if (binding?.problem) return { state: "withheld", reason: binding.problem };
  const reason = offers.find(({ condition }) => condition)?.condition?.reason ?? problem;
  if (held > 0) return { state: "in use", reason: reason ?? offers[0].problemOnceFree };
  return { state: reason ? "withheld" : "free", reason };
}
