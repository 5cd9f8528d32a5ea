// Writes resources for the device files that can only be selected by their paths, such as /dev/fuse
// and disks. A link of udev's is written where there is one, since the kernel's name may change.

import { byNumber } from "../core/values.ts";
import type { Host } from "../host/host.ts";
import { attributeOf, withHardware } from "../host/identity.ts";
import { type Entry, entryOf, oneOrMore, poolsOf, unusable } from "./entry.ts";
import { linksByNode } from "./links.ts";
import { nameOf } from "./names.ts";
import { closingKeys } from "./needs.ts";
import type { Sighting } from "./parent_entries.ts";

/** Where udev gives device files names that outlive a reboot, the best first. */
const LINKS = ["/dev/disk/by-id/*", "/dev/disk/by-path/*", "/dev/dri/by-path/*"];
/** A path with no wildcard in it, which a config therefore reads as it is. */
const PLAIN = /^[\w.,:@+=#/-]+$/;

/** The entries that select device files by their paths. Disks of one model are one pool. */
export function pathEntries(host: Host, sightings: readonly Sighting[]): Entry[] {
  const { sys } = host, links = linksByNode(host, LINKS), entries: Entry[] = [];
  const bestPath = (path: string): string =>
    links.get(path)?.find((link) => PLAIN.test(link)) ?? path;
  const named = sightings.flatMap(({ path, directory, rule }) => {
    const label = directory && attributeOf(sys, withHardware(sys, directory), "model");
    const part = { label, nodes: [path] };
    if (PLAIN.test(path)) return { path, part, rule, name: nameOf(rule.name, [label]) };
    entries.push(unusable(rule.about, "its name would be read as a glob", part));
    return [];
  });
  for (const pool of poolsOf(named.sort((a, b) => byNumber(a.path, b.path)))) {
    const [{ rule, name }] = pool, paths = pool.map(({ path }) => bestPath(path));
    // Libraries reopen a GPU's device file by the kernel's name, so the container must have that
    // name.
    const isReopened = paths.some((path) => path.startsWith("/dev/dri/by-path/"));
    const config = {
      [rule.together ? "bundle" : "path"]: oneOrMore(paths),
      containerPath: isReopened ? "{target}" : undefined,
      ...closingKeys(host, rule),
    };
    entries.push(entryOf(rule, pool.map(({ part }) => part), { name, config }));
  }
  return entries;
}
