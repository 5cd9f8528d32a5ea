// What each kind of edit does to an entry and its holders. This is pure: the `Ledger` keeps the
// result, and sees to the disk.

import { equal } from "../core/values.ts";
import type { Edit, Ending, Forgetting } from "../model/edit.ts";
import type { LedgerEntry } from "../model/entry.ts";
import { type HeldEntry, pluginIds } from "../model/held.ts";
import { heldBy, withoutIds } from "../model/responses.ts";
import { withoutContainers } from "../model/stale.ts";

/** The holders of an entry that has none. */
export const NO_HOLDERS: HeldEntry["holders"] = new Map();

/** The entry after an edit. It is `before` itself if the edit changes nothing. */
export function edited(before: HeldEntry, edit: Exclude<Edit, Forgetting>): HeldEntry {
  switch (edit.type) {
    case "update":
    case "prepare":
      return replaced(before, edit.entry, before.holders);
    case "allocate": {
      // The kubelet gives an exclusive device's ID to one pod at a time, so the last one has gone.
      const others = edit.entry.count === 1 ? NO_HOLDERS : before.holders;
      const isKnown = edit.ids.every((id) => others.has(id) && others.get(id) === undefined);
      const added = edit.ids.map((id) => [id, undefined] as const);
      return replaced(before, edit.entry, isKnown ? others : new Map([...others, ...added]));
    }
    case "see": {
      const { id, holder = before.holders.get(id) } = edit;
      const isKnown = before.holders.has(id) && equal(before.holders.get(id), holder);
      const holders = isKnown ? before.holders : new Map(before.holders).set(id, holder);
      return replaced(before, heldBy(edit.entry, true), holders);
    }
    case "end":
      return ended(before, edit);
  }
}

/** What was recorded for an ID goes with its pod, so that an entry does not grow with each pod. */
function ended(before: HeldEntry, { ids }: Ending): HeldEntry {
  const holders = new Map(before.holders);
  for (const id of ids) holders.delete(id);
  const remaining = new Set(pluginIds({ ...before, holders }));
  const isOver = (id: string): boolean => !remaining.has(id);
  // If no holder is left, the kubelet's list may only have been empty. Its pods then come back with
  // the entry, and still need the CDI names of their own responses.
  const responses = withoutIds(before.entry.responses, (id) => holders.size > 0 && isOver(id));
  const entry = { ...withoutContainers(before.entry, isOver), responses };
  return replaced(before, heldBy(entry, holders.size > 0), holders);
}

/** Keeps each of the old objects that the new one equals, so that nothing is worked out again. */
function replaced(
  before: HeldEntry,
  next: LedgerEntry,
  nextHolders: HeldEntry["holders"],
): HeldEntry {
  const entry = equal(before.entry, next) ? before.entry : next;
  const holders = entry.ended || entry.onlyClaimed ? NO_HOLDERS : nextHolders;
  const isSame = entry === before.entry && holders === before.holders;
  return isSame ? before : { key: before.key, entry, holders };
}
