// Binds every grant to its hardware. A grant is an entry in the ledger, which says that pods were
// given some hardware. The host has been searched for each entry on its own, so two grants may have
// found the same device file. This takes them in order of how sure they are, and lets each have
// only what no other has. `bind.ts` decides about one grant.

import { nodeNumber } from "../core/host_node.ts";
import { memoize } from "../core/memo.ts";
import type { Binding, Located } from "../model/binding.ts";
import type { Edit } from "../model/edit.ts";
import { ownNodes, reach, sharedReach } from "../model/reach.ts";
import { bind, unbound } from "./bind.ts";
import { hasGrown } from "./blocking.ts";
import { NumberIndex } from "./number_index.ts";
import { earlierOwners, type Overlaps } from "./overlaps.ts";
import { takenNamesIn } from "./taken_names.ts";

/** The bindings, and the edits that bring the ledger in line with them. */
interface Bound {
  /** In the order of the entries. Each is the same object as before if nothing about it changed. */
  readonly bindings: readonly Binding[];
  /** Once these have been applied, binding again gives no more. */
  readonly edits: readonly Edit[];
}

/** One grant while the bindings are worked out. */
interface Turn {
  readonly located: Located;
  readonly interest: Interest;
  /** Until its turn comes, it holds only the device files that it has never lost. */
  binding: Binding;
}

/** All that a grant has or may ask for. Only grants whose interests meet can be rivals. */
interface Interest {
  readonly own: readonly number[];
  /** The paths in `with`, which many grants share without being rivals. */
  readonly shared: readonly number[];
  /** Who goes first: the highest. */
  readonly rank: number;
}

/**
 * Binds each entry that has not ended.
 *
 * @param boot The kernel's boot ID.
 */
export const bindAll: (all: readonly Located[], overlaps: Overlaps, boot: string) => Bound =
  memoize((all, overlaps, boot) => {
    const turns = all.map((located): Turn => (
      { located, interest: interestOf(located), binding: unbound(located) }
    ));
    const owners = new NumberIndex<Turn>();
    const sharers = new NumberIndex<Turn>();
    for (const turn of turns) {
      owners.add(turn, turn.interest.own);
      sharers.add(turn, turn.interest.shared);
    }

    const takenNames = takenNamesIn(all);
    const edits: Edit[] = [];
    for (const turn of turns.toSorted((a, b) => b.interest.rank - a.interest.rank)) {
      const { located, interest: { own, shared, rank } } = turn;
      const rivals = owners.at(own, turn).concat(owners.at(shared, turn), sharers.at(own, turn));
      // A grant that asks for nothing new yields to no resource, so a plug does not touch it.
      const earlier = rank === Rank.NothingNew
        ? []
        : earlierOwners(overlaps, located.spec.name, own);
      const others = rivals.map(({ binding }) => binding);
      const { binding, edit } = bind(located, others, earlier, takenNames(located), boot);
      turn.binding = binding;
      if (edit) edits.push(edit);
    }
    return { bindings: turns.map(({ binding }) => binding), edits };
  });

/**
 * A grant that asks for nothing new, because its device files have lasted or its hardware is
 * missing, goes first. If a resource has `follow` and its hardware is a directory, a new file in
 * there may be any device, so that grant goes last.
 */
const Rank = { NothingNew: 3, Sure: 2, Unsure: 1, Grown: 0 } as const;

const interestOf = memoize((located: Located): Interest => {
  const { finding, kept } = located;
  const { hardware, suspects = [] } = finding;
  const own = [...new Set([...kept, ...suspects, ...hardware ? reach(hardware) : []])];
  return { own, shared: sharedReach(hardware?.paths ?? []), rank: rankOf(located) };
});

function rankOf(located: Located): number {
  const { finding, kept } = located;
  if (hasGrown(located)) return Rank.Grown;
  if (finding.hardware === undefined) return Rank.NothingNew;
  const isKept = ownNodes(finding.hardware.paths).every(({ entry }) =>
    kept.includes(nodeNumber(entry))
  );
  if (isKept) return Rank.NothingNew;
  return finding.sure ? Rank.Sure : Rank.Unsure;
}
