// A running container keeps the device numbers that it started with, and the kernel reuses them. If
// stick A is unplugged and stick B becomes /dev/ttyUSB0, then A's container can open B. This works
// out which numbers a grant's containers can open that are no longer the grant's own.

import { nodeNumber } from "../core/host_node.ts";
import type { Binding, Located } from "../model/binding.ts";
import { ANY_SHARE, pluginIds } from "../model/held.ts";
import { openedBy } from "../model/stale.ts";
import { intersects } from "../core/values.ts";

/** What a grant's containers can open by mistake, and which of them are stale. */
export function exposureOf(located: Located): Pick<Binding, "exposes" | "staleIds"> {
  const { entry, holders, finding, kept, successors, isThisBoot } = located;
  const renumbered = entry.stale?.flatMap(({ ids }) => ids) ?? [];
  // No container outlives a reboot.
  if (!isThisBoot) return { exposes: [], staleIds: renumbered };

  const nodes = finding.hardware?.paths.flatMap(({ nodes }) => nodes) ?? [];
  const own = new Set([...kept, ...nodes.map(({ entry }) => nodeNumber(entry))]);
  const foreignTo = (id: string): number[] =>
    openedBy(entry, id).filter((number) => !own.has(number));

  // After a restart of the daemon, `ANY_SHARE` stands among the holders for all shares. So the IDs
  // whose numbers were recorded separately have to be added.
  const recorded = [...entry.stale ?? [], ...entry.opened ?? []].flatMap(({ ids }) => ids);
  const ids = [...holders.keys(), ...holders.has(ANY_SHARE) ? recorded : []];
  const foreign = new Set(ids.flatMap(foreignTo));
  const strangers = successors.filter(({ number }) => foreign.has(number));
  const taken = strangers.map(({ number }) => number);
  const misled = taken.length > 0
    ? pluginIds(located).filter((id) => intersects(foreignTo(id), taken))
    : [];
  return {
    exposes: [...foreign, ...strangers.flatMap(({ covers }) => covers)],
    staleIds: [...new Set([...renumbered, ...misled])],
  };
}
