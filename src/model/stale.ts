// A container keeps the device numbers that it started with. If its stick is replugged and gets
// other numbers, the container is stale: its device files lead nowhere, or to whatever the kernel
// gives the old numbers to. These functions keep an entry's record of which container has which.

import { nodeNumber } from "../core/host_node.ts";
import { equal } from "../core/values.ts";
import type { LedgerEntry, NodeNumbers } from "./entry.ts";
import { type DevicePath, isCommon } from "./hardware.ts";

/**
 * What is wrong with a stale container, and the fix. A message puts the container's name before it.
 */
export const STALE =
  "has not restarted since its device was given other numbers, so its device files lead nowhere " +
  "or to other hardware. Restart it; only one that nodeplug fully follows needs no restart";

/** The part of an entry that says which numbers its containers have. */
export type ContainerNumbers = Pick<LedgerEntry, "numbers" | "stale" | "opened" | "stopped">;

/**
 * The entry's numbers once its hardware has `paths`. If they differ, every holder turns stale,
 * except one that is known to be down.
 *
 * @param held The IDs that pods may hold. It is called only if a device file has changed or is
 *   away.
 */
export function renumbered(
  record: ContainerNumbers,
  paths: readonly DevicePath[],
  held: () => string[],
): ContainerNumbers {
  const { stale = [], opened = [], stopped } = record;
  const present = numbersOf(paths);
  const before = stillInUse(record, present, held);
  const numbers = { ...before, ...present };
  const known = new Set([...stale.flatMap(({ ids }) => ids), ...stopped ?? []]);
  const ids = differs(before, numbers) ? held().filter((id) => !known.has(id)) : [];
  const groups = [...stale, { ids, numbers: before }]
    .filter((group) => group.ids.length > 0 && differs(group.numbers, numbers));

  // A device file that is new, such as a partition that the pod has made, is not in a running
  // container.
  const recorded = new Set([...groups, ...opened].flatMap(({ ids }) => ids));
  const behind = hasGained(before, paths) ? held().filter((id) => !recorded.has(id)) : [];
  const added = behind.length > 0 ? [{ ids: behind, numbers: Object.values(before) }] : [];
  return { numbers, stale: orNone(groups), opened: orNone([...opened, ...added]), stopped };
}

/**
 * The recorded numbers. A device file that is away keeps its last one while a container has that.
 */
function stillInUse(
  record: ContainerNumbers,
  present: NodeNumbers,
  held: () => string[],
): NodeNumbers {
  const all = Object.entries(record.numbers ?? {});
  const isAnyAway = all.some(([name]) => !(name in present));
  const open = new Set(isAnyAway ? held().flatMap((id) => openedBy(record, id)) : []);
  return Object.fromEntries(all.filter(([name, number]) => name in present || open.has(number)));
}

/** Whether some hardware has a device file that it lacked when its numbers were recorded. */
function hasGained(before: NodeNumbers, paths: readonly DevicePath[]): boolean {
  const own = Object.keys(numbersOf(paths.filter(({ shared }) => !shared)));
  const shared = Object.keys(numbersOf(paths.filter(({ shared }) => shared)));
  // Release 0.2.0 did not record the paths in `with`, though its containers have them.
  const names = shared.some((name) => name in before) ? [...own, ...shared] : own;
  return Object.keys(before).length > 0 && names.some((name) => !(name in before));
}

/** Whether a device file that a container has is another now. */
export function differs(had: NodeNumbers, now: NodeNumbers): boolean {
  return Object.keys(had).some((name) => had[name] !== now[name]);
}

/** The numbers that the running container of an ID can open. */
export function openedBy({ numbers, stale, opened }: ContainerNumbers, id: string): number[] {
  const exception = opened?.find(({ ids }) => ids.includes(id));
  if (exception) return [...exception.numbers];
  return Object.values(stale?.find(({ ids }) => ids.includes(id))?.numbers ?? numbers ?? {});
}

/** The entry once an ID's container has just these paths, as after a start. */
export function withCurrent(
  entry: LedgerEntry,
  id: string,
  paths: readonly DevicePath[],
): LedgerEntry {
  const current = withoutContainer(entry, id);
  return withOpened(current, id, Object.values(numbersOf(paths)));
}

/**
 * The entry once `follow` has given an ID's container its hardware's present paths.
 *
 * Following does not change the paths that a resource's devices have in common, such as /dev/kfd.
 * So the container can still open the numbers that it started with there, which are
 * `commonNumbers`. It stays stale if one of those no longer belongs to any of the hardware's paths.
 */
export function withFollowed(
  entry: LedgerEntry,
  id: string,
  { paths, commonNumbers }: { paths: readonly DevicePath[]; commonNumbers: readonly number[] },
): LedgerEntry {
  const given = Object.values(numbersOf(paths.filter((path) => !isCommon(path))));
  const recorded = Object.values(entry.numbers ?? {});
  const isUpToDate = commonNumbers.every((number) => recorded.includes(number));
  const current = isUpToDate ? withoutContainer(entry, id) : entry;
  return withOpened(current, id, [...given, ...commonNumbers]);
}

/** The entry once an ID's container is known to be down, and so is not stale and opens nothing. */
export function withStopped(entry: LedgerEntry, id: string): LedgerEntry {
  if (entry.numbers === undefined) return entry;
  const others = withoutContainer(entry, id);
  return withOpened({ ...others, stopped: [...others.stopped ?? [], id].sort() }, id, []);
}

/** The entry with nothing recorded about the containers of the IDs that `picks` picks. */
export function withoutContainers(entry: LedgerEntry, picks: (id: string) => boolean): LedgerEntry {
  if (!entry.stale && !entry.opened && !entry.stopped) return entry;
  return {
    ...entry,
    stale: groupsWithout(entry.stale, picks),
    opened: groupsWithout(entry.opened, picks),
    stopped: orNone(entry.stopped?.filter((id) => !picks(id)) ?? []),
  };
}

function withoutContainer(entry: LedgerEntry, id: string): LedgerEntry {
  return withoutContainers(entry, (other) => other === id);
}

/**
 * Records the numbers that an ID's container can open. Nothing is stored if `numbers` or `stale`
 * says the same already, so most starts write nothing.
 */
function withOpened(entry: LedgerEntry, id: string, numbers: readonly number[]): LedgerEntry {
  if (entry.numbers === undefined) return entry;
  const others = groupsWithout(entry.opened, (other) => other === id) ?? [];
  const usual = openedBy({ ...entry, opened: undefined }, id);
  if (equal(usual.toSorted(), numbers.toSorted())) return { ...entry, opened: orNone(others) };
  const alike = others.find((group) => equal(group.numbers, numbers));
  const group = { ids: [...alike?.ids ?? [], id].sort(), numbers };
  const opened = [...others.filter((other) => other !== alike), group];
  // A fixed order keeps a check that is refused again from changing the entry.
  return { ...entry, opened: opened.sort((a, b) => `${a.numbers}` < `${b.numbers}` ? -1 : 1) };
}

function groupsWithout<Group extends { readonly ids: readonly string[] }>(
  groups: readonly Group[] = [],
  picks: (id: string) => boolean,
): Group[] | undefined {
  const rest = groups.map((group) => ({ ...group, ids: group.ids.filter((id) => !picks(id)) }));
  return orNone(rest.filter(({ ids }) => ids.length > 0));
}

/** The number of each device file that comes with the hardware, by its role or else its path. */
function numbersOf(paths: readonly DevicePath[]): NodeNumbers {
  return Object.fromEntries(
    paths.flatMap(({ role, path, target, nodes }) =>
      nodes.map((node) => [(role ?? path) + node.path.slice(target.length), nodeNumber(node.entry)])
    ),
  );
}

function orNone<T>(list: T[]): T[] | undefined {
  return list.length > 0 ? list : undefined;
}
