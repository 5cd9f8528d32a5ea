// Answers the kubelet's GetPreferredAllocation for a resource with `sharing`: which of the free IDs
// one container should get. "spread" takes shares of different devices, and the idlest first.
// "pack" fills one device before it starts on the next.

import type { Device } from "../core/device.ts";
import { byId, groupBy } from "../core/values.ts";
import type { Hardware } from "../model/hardware.ts";
import { offerOf, type Snapshot } from "../model/snapshot.ts";
import type { ResourceSpec } from "../model/spec.ts";
import type { Preference } from "../plugin/plugin.ts";
import type { Hooks } from "./hooks.ts";

/** Hardware under one of its device IDs. */
interface Share {
  readonly id: string;
  readonly hardware: Pick<Hardware, "name" | "numa">;
}

/** The free shares of one piece of hardware. */
interface Pool<S> {
  readonly numa: number | undefined;
  readonly free: S[];
  /** How many of its shares the container has already. */
  readonly held: number;
}

interface PreferOptions {
  readonly spec: ResourceSpec;
  readonly snapshot: Snapshot;
  readonly hooks: Hooks | undefined;
  readonly signal: AbortSignal;
}

/** Answers the kubelet's question, by a program's own hook if the resource has one. */
export async function preferredIds(
  { available, required, size }: Preference,
  { spec, snapshot, hooks, signal }: PreferOptions,
): Promise<readonly Device[]> {
  const withOffers = (devices: readonly Device[]) =>
    devices.flatMap(({ id }) => {
      const { hardware, healthy, condition } = offerOf(snapshot, spec.name, id) ?? {};
      return hardware && healthy ? { id, hardware, condition } : [];
    });
  const question = { available: withOffers(available), required: withOffers(required), size };
  if (spec.hooks) {
    // A pod that is given hardware which is ill or has yet to be wiped would have to wait.
    const ready = question.available.filter(({ id, hardware, condition }) =>
      required.some((one) => one.id === id) || (!condition && !hooks?.isUsed(spec, hardware))
    );
    if (ready.length >= size) question.available = ready;
  }
  return await hooks?.prefer(spec, question, signal) ?? prefer(question, spec.sharing ?? "spread");
}

/**
 * Picks one container's devices from as few NUMA nodes as it can. Spreading puts distinct hardware
 * before that, since a second share of one device is of little use to a container.
 */
export function prefer<S extends Share>(
  { available, required, size }: Preference<S>,
  sharing: "spread" | "pack",
): S[] {
  const taken = new Set(required.map(({ id }) => id));
  const pools = [...groupBy(available, ({ hardware }) => hardware.name).values()].map((members) => {
    const free = members.filter((share) => !taken.has(share.id)).sort(byId);
    return { numa: members[0]?.hardware.numa, free, held: members.length - free.length };
  }).filter(({ free }) => free.length > 0).sort((a, b) => firstId(a) < firstId(b) ? -1 : 1);
  const wanted = Math.max(0, size - required.length);

  const shares = (pool: Pool<S>): number => pool.free.length;
  const worth = sharing === "pack" ? shares : (pool: Pool<S>): number => pool.held > 0 ? 0 : 1;
  // NUMA nodes, best first: one that the container is on already, that has enough, and that is
  // known. Between equals, spreading takes the one with the idlest device, and then the tightest
  // fit wins.
  const home = new Set(required.map(({ hardware }) => hardware.numa));
  const nodes = ranked([...groupBy(pools, ({ numa }) => numa)], ([numa, pools]) => {
    const [short, spare] = fit(pools.reduce((sum, pool) => sum + worth(pool), 0), wanted);
    const idlest = sharing === "pack" ? 0 : Math.max(...new Set(pools.map(shares)));
    return [+!home.has(numa), short, +(numa === undefined), -idlest, spare];
  });

  const ordered = nodes.flatMap(([, pools]) =>
    ranked(
      pools,
      (pool) => sharing === "pack" ? [-pool.held, ...fit(shares(pool), wanted)] : [-shares(pool)],
    )
  );
  // Spreading goes in rounds, so every device gives its first share before any gives a second.
  const candidates = ordered.flatMap(({ free, held }) =>
    free.slice(0, wanted).map((share, i) => ({ share, round: sharing === "pack" ? 0 : held + i }))
  );
  const chosen = ranked(candidates, ({ round }) => [round]).slice(0, wanted);
  return [...required, ...chosen.map(({ share }) => share)];
}

/** How far `have` falls short, then how much it wastes. Less is better in both. */
function fit(have: number, wanted: number): [short: number, spare: number] {
  return [Math.max(0, wanted - have), Math.max(0, have - wanted)];
}

function firstId({ free }: Pool<Share>): string {
  return free[0]?.id ?? "";
}

/** Sorts by the first score that differs, lowest first, and keeps the order of ties. */
function ranked<T>(items: readonly T[], scores: (item: T) => readonly number[]): T[] {
  return items.map((item) => ({ item, scores: scores(item) }))
    .sort((a, b) => a.scores.reduce((order, score, i) => order || score - (b.scores[i] ?? 0), 0))
    .map(({ item }) => item);
}
