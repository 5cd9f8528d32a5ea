import { nodeNumber } from "../core/host_node.ts";
import { equal } from "../core/values.ts";
import type { LedgerEntry, NodeNumbers } from "./entry.ts";
import type { DevicePath } from "./hardware.ts";

// A container keeps the device numbers that it started with. It is stale once its device has others.

/** What is wrong with a stale container, and the cure. It follows the container in a sentence. */
export const STALE = "has not restarted since its device was given other numbers, so its nodes " +
  "lead nowhere or to other hardware. Restart it; only one that nodeplug follows needs no restart";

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
  const known = new Set(stale.flatMap(({ ids }) => ids));
  const ids = differs(before, numbers) ? held().filter((id) => !known.has(id)) : [];
  const all = [...stale, { ids, numbers: before }].filter((group) =>
    group.ids.length > 0 && differs(group.numbers, numbers)
  );
  return { numbers: equal(numbers, before) ? before : numbers, stale: orNone(all) };
}

/** Whether a node that a container has is another now. */
export function differs(had: NodeNumbers, now: NodeNumbers): boolean {
  return Object.keys(had).some((name) => had[name] !== now[name]);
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
