import type { Mount } from "../core/device.ts";
import { quote } from "../core/errors.ts";
import type { DevicePath, Hardware } from "../model/hardware.ts";
import { basename } from "../core/paths.ts";
import type { HostTree } from "../host/tree.ts";
import { expand, leavesOf, type Match, nothingAt } from "../host/glob.ts";
import type { Miss, Scanner } from "./kind.ts";
import type { Group, GroupsSource } from "../model/spec.ts";
import { matchUsb, watchUsb } from "./usb_matching.ts";

/**
 * Finds what generic-device-plugin would. A unit's identity is its host paths run together, which
 * is the text that its device IDs are hashed from.
 */
export function groupsScanner({ groups }: GroupsSource): Scanner {
  return async ({ tree }) => {
    const misses: Miss[] = [];
    const units: Hardware[] = [];
    for (const group of groups) {
      const found = group.usb.length > 0
        ? await usbUnits(tree, group, misses)
        : pathUnits(tree, group, misses);
      for (const unit of found) units.push(unit);
    }
    // Units with the same paths have the same IDs. A later one replaces as many as it has shares.
    const replaced = new Map<string, number>();
    const hardware = units.reverse().flatMap((unit): Hardware | [] => {
      const { identity, count } = unit, slot = replaced.get(identity) ?? 0;
      if (count <= slot) return [];
      replaced.set(identity, count);
      if (slot === 0) return unit;
      const continues = { identity, slot };
      return { ...unit, identity: `${identity} from ${slot}`, count: count - slot, continues };
    });
    return { hardware: hardware.reverse(), misses };
  };
}

/** Pairs the matches of a group's globs by position. */
function pathUnits(tree: HostTree, { paths, count }: Group, misses: Miss[]): Hardware[] {
  const columns = paths.map((spec) => {
    // A wildcard matches a dangling link, but a plain path does not.
    const wild = /[*?[\\]/.test(spec.pattern);
    const matches = expand(tree, spec.pattern).filter(({ found }) => wild || found);
    if (matches.length === 0) {
      misses.push({ subject: spec.pattern, reason: nothingAt(spec.pattern) });
    }
    return { spec, matches };
  }).filter(({ spec, matches }) => matches.length > 0 || !spec.optional);

  const length = Math.min(
    Math.max(0, ...columns.map(({ matches }) => matches.length)),
    ...columns.map(({ spec, matches }) => matches.length * spec.limit),
  );
  for (const { path } of columns.flatMap(({ matches }) => matches.slice(length))) {
    misses.push({
      subject: path,
      reason: "another path of its group has no match to pair it with",
    });
  }

  return Array.from({ length }, (_, unit) => {
    const parts: DevicePath[] = [], mounts: Mount[] = [];
    let identity = "";
    for (const { spec, matches } of columns) {
      const match = matches[unit % matches.length] as Match;
      const { path } = match;
      const containerPath = (spec.mountPath || path).replace(/\/$/, () => `/${basename(path)}`);
      identity += path;
      const earlier = (spec.type === "mount" ? mounts : parts)
        .find((other) => other.containerPath === containerPath);
      if (earlier) {
        // The kubelet would keep the first, so leaving this one out changes nothing.
        const reason = `${earlier.path} is at ${quote(containerPath)} already`;
        misses.push({ subject: path, reason });
      } else if (spec.type === "mount") {
        mounts.push({ path, containerPath, readOnly: spec.readOnly });
      } else if (spec.type === "device") {
        parts.push(partOf(tree, match, containerPath, spec.permissions));
      }
    }
    return { identity, count, parts, mounts };
  });
}

/** All that match make one unit, with only their bus nodes. */
async function usbUnits(
  tree: HostTree,
  { usb, count }: Group,
  misses: Miss[],
): Promise<Hardware[]> {
  watchUsb(tree);
  const matches = await matchUsb(tree.unwatched(), usb, misses);
  const paths = usb.flatMap((selector) =>
    matches
      .filter(({ selectors, unreadable }) => selectors.includes(selector) && !unreadable)
      .map(({ device }) => device.node)
  );
  for (const { device, unreadable } of matches.filter(({ unreadable }) => unreadable)) {
    misses.push({ subject: `USB ${device.name}`, reason: `it cannot be read: ${unreadable}` });
  }
  const parts = paths.map((path) => partOf(tree, { path, found: tree.resolve(path) }, path, "rw"));
  return paths.length === 0 ? [] : [{ identity: paths.join(""), count, parts }];
}

function partOf(
  tree: HostTree,
  { path, found }: Match,
  containerPath: string,
  permissions: string,
): DevicePath {
  const leaves = found ? leavesOf(tree, found) : [];
  return { path, target: found?.path ?? path, leaves, containerPath, permissions };
}
