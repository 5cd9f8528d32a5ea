// Marks hardware as used although no container has been seen to start on it, because it cannot be
// shown to be clean. A *use* is the record that some hardware is owed a run of the `release` hook,
// and its *users* are the pods and claims that must go first.

import { attempt } from "../core/errors.ts";
import type { Logger } from "../core/logger.ts";
import type { HookSite } from "../frontends/hooks.ts";
import { plugOf } from "../model/condition.ts";
import type { ResourceSnapshot } from "../model/snapshot.ts";
import type { Placed } from "./placed.ts";
import type { Uses } from "./uses.ts";
import { possibleUsers } from "./users.ts";
import type { WatchedCheckpoint } from "./watched_checkpoint.ts";
import type { Whereabouts } from "./whereabouts.ts";

/** What the functions here read, and where they write. */
interface Grounds extends Pick<HookSite, "inventory" | "owns"> {
  readonly uses: Uses;
  readonly whereabouts: Whereabouts;
  readonly checkpoint: WatchedCheckpoint;
  readonly logger: Logger;
}

/**
 * A USB device with no serial of its own cannot be recognized in another port. So while a used one
 * is away, each that looks like it and turns up in a new port counts as used too. It gets the same
 * users, so that it is not wiped while their pods are still there. The first use stays, since the
 * newcomer may be another device after all. Returns whether any was found.
 */
export function recordMoves(
  { use, at }: Placed,
  { inventory, owns, uses, whereabouts }: Grounds,
): boolean {
  // The used device may be away even though its port has something in it. After a replug that may
  // be a lookalike, whose release is about to end this use.
  const mayBeAway = !at || (use.users.length === 0 && use.plug !== plugOf(at.hardware));
  if (!mayBeAway) return false;
  const spec = inventory.snapshot.resources.get(use.resource)?.spec;
  const { ports } = use;
  if (!ports || !spec?.hooks?.release || !owns(spec.name)) return false;
  const found = whereabouts.lookalikes(use.keys, spec)
    .filter(({ port, isUnread }) => !isUnread && !ports.includes(port));
  if (found.length === 0) return false;
  for (const moved of found) {
    const next = whereabouts.useWith(spec, moved, use.users);
    uses.update({ ...next, movedFrom: [...new Set(next.movedFrom).add(use.file)] });
  }
  // Another use's move may have just added users to this one.
  uses.update({ ...uses.current(use), ports: [...ports, ...found.map(({ port }) => port)] });
  return true;
}

/**
 * Replaces the files of uses that cannot be read. Such a file's name shows only that some device of
 * its resource was used. So each one that is plugged in is taken to have been, and is released once
 * the pods that may have started on it have gone.
 */
export function replaceDamaged(
  { spec, offers, misses, leftover }: ResourceSnapshot,
  { inventory, owns, uses, whereabouts, checkpoint, logger }: Grounds,
): void {
  if (!spec.hooks?.release || leftover || !owns(spec.name)) return;
  const files = uses.damagedOf(spec.name);
  const present = offers.flatMap(({ name, hardware }) => hardware ? { name, hardware } : []);
  if (files.length === 0 || present.length === 0 || misses.some(({ unsure }) => unsure)) return;
  attempt(() => {
    for (const one of present) {
      if (whereabouts.ownUseOf(spec, one.hardware)) continue;
      const users = inventory.snapshot.bindings
        .filter(({ entry }) => entry.spec.name === spec.name && entry.name === one.name)
        .flatMap((binding) => possibleUsers(binding, checkpoint.read()));
      uses.write(whereabouts.useWith(spec, one, users));
    }
    uses.removeDamaged(spec.name);
    logger.warn("Cannot read the record of a used device", {
      resource: spec.name,
      file: files.join(" "),
      reason: "it is damaged, so every device of the resource is released once it is free",
    });
  });
}
