// Works out what a pool's slices should be, from the devices that it should have and the slices
// that the API server has now. It builds on those slices, whichever instance or release wrote them,
// so a pool that is right already comes out as it is and needs no write.

import { equal } from "../../core/values.ts";
import { sliceName } from "./names.ts";
import { type Layout, layOut, MAX_SLICES, type SliceDevice } from "./slice_layout.ts";
import type { SliceContent, StoredSlice } from "./stored_slices.ts";

/** A pool as it should be. */
export interface Pool {
  readonly name: string;
  /** How its slices' names begin. */
  readonly prefix: string;
  readonly devices: readonly SliceDevice[];
}

/** All of a pool's slices, by name. */
type Plan = ReadonlyMap<string, Omit<SliceContent, "ownerReferences">>;

/**
 * The slices that a pool should have. A change that takes several writes gets a new generation,
 * since the scheduler ignores a generation until all its slices are there, and so never acts on
 * half a change.
 *
 * @param stored The slices on the server that have the pool's prefix.
 */
export function planPool(pool: Pool, stored: readonly StoredSlice[]): Plan {
  const generation = Math.max(1, ...stored.map(({ content }) => content?.pool.generation ?? 0));
  const current = new Map(
    stored.flatMap(({ name, content }) =>
      content?.pool.generation === generation ? [[name, content]] : []
    ),
  );
  const kept = planOf(pool, layOut(pool.devices, layoutOf(current, pool.prefix)), generation);
  const outdated = [...current].filter(([name, { pool, devices }]) =>
    !equal(kept.get(name), { pool, devices })
  );
  // Slices that are only missing, as after the kubelet has deleted them, complete the generation.
  const missing = [...kept.keys()].filter((name) => !current.has(name));
  if (outdated.length === 0 || outdated.length + missing.length === 1) return kept;
  // Every slice is written now, so the gaps that unplugs have left can be closed for nothing.
  return planOf(pool, layOut(pool.devices, []), generation + 1);
}

/**
 * The pool with only those of its devices that are published already. Undefined if no device has to
 * go.
 */
export function withoutAdditions(pool: Pool, stored: readonly StoredSlice[]): Pool | undefined {
  const published = new Map(
    stored.flatMap(({ content }) => content?.devices ?? []).map((one) => [one.name, one]),
  );
  const devices = pool.devices.filter((one) => equal(one, published.get(one.name)));
  return devices.length < published.size ? { ...pool, devices } : undefined;
}

function planOf({ name, prefix }: Pool, layout: Layout, generation: number): Plan {
  const pool = { name, generation, resourceSliceCount: layout.length };
  return new Map(
    layout.map((devices, i) => [sliceName(prefix, i, layout.length), { pool, devices }]),
  );
}

/** The layout of one generation's slices. One that is missing counts as empty. */
function layoutOf(slices: ReadonlyMap<string, SliceContent>, prefix: string): Layout {
  const [first] = slices.values();
  const count = Math.min(first?.pool.resourceSliceCount ?? 0, MAX_SLICES);
  return Array.from(
    { length: count },
    (_, i) => slices.get(sliceName(prefix, i, count))?.devices ?? [],
  );
}
