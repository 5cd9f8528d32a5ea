import { nodeNumber } from "../core/host_node.ts";
import { equal } from "../core/values.ts";
import type { LedgerEntry, NodeNumbers } from "../model/grant.ts";
import type { DevicePath } from "../model/hardware.ts";

// A container keeps the device numbers that it started with. It is stale once its device has others.

/**
 * The entry's numbers and stale IDs once its hardware has `paths`.
 *
 * @param held The IDs that pods may hold. It is called only if the numbers have changed.
 */
export function renumbered(
  { numbers: before = {}, stale = [] }: Pick<LedgerEntry, "numbers" | "stale">,
  paths: readonly DevicePath[],
  held: () => string[],
): Pick<LedgerEntry, "numbers" | "stale"> {
  // A node that is away keeps its last number, which is what a container still has.
  const numbers = { ...before, ...numbersOf(paths) };
  const differs = (old: NodeNumbers): boolean =>
    Object.keys(old).some((name) => old[name] !== numbers[name]);
  const known = new Set(stale.flatMap(({ ids }) => ids));
  const ids = differs(before) ? held().filter((id) => !known.has(id)) : [];
  const all = [...stale, { ids, numbers: before }].filter(({ ids, numbers }) =>
    ids.length > 0 && differs(numbers)
  );
  return { numbers: equal(numbers, before) ? before : numbers, stale: orNone(all) };
}

/** The entry once the IDs that `picks` picks are not stale. It is the same object if none was. */
export function withoutStale(entry: LedgerEntry, picks: (id: string) => boolean): LedgerEntry {
  if (!entry.stale?.some(({ ids }) => ids.some(picks))) return entry;
  const rest = entry.stale.map((group) => ({
    ...group,
    ids: group.ids.filter((id) => !picks(id)),
  }));
  return { ...entry, stale: orNone(rest.filter(({ ids }) => ids.length > 0)) };
}

function numbersOf(paths: readonly DevicePath[]): NodeNumbers {
  return Object.fromEntries(
    paths.filter(({ shared }) => !shared).flatMap(({ role, path, target, nodes }) =>
      nodes.map((node) => [(role ?? path) + node.path.slice(target.length), nodeNumber(node.entry)])
    ),
  );
}

function orNone<T>(list: T[]): T[] | undefined {
  return list.length > 0 ? list : undefined;
}
