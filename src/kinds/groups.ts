// The kind behind generic-device-plugin's format. A group's globs are paired by position into
// units, and each unit is one device. Pods that the other plugin admitted must keep their IDs, so
// this file follows what that plugin does, oddities included.

import type { Mount } from "../core/device.ts";
import { quote } from "../core/errors.ts";
import { isGlob } from "../core/glob.ts";
import { basename } from "../core/paths.ts";
import { concat } from "../core/values.ts";
import { expand, type Match } from "../host/glob.ts";
import type { Host } from "../host/host.ts";
import type { DevicePath, Hardware, Miss } from "../model/hardware.ts";
import type { Group, GroupPath, GroupsSource } from "../model/spec.ts";
import { atPath, matchPath } from "./device_path.ts";
import { nothingAt, scanGlob } from "./glob_scan.ts";
import type { Kind } from "./kind.ts";
import { findByPaths } from "./granted_paths.ts";
import { meets } from "./select.ts";
import { selectUsb, USB_RULES } from "./usb_rules.ts";

/**
 * Finds what generic-device-plugin would. A unit's name is its host paths run together, which is
 * the text that its device IDs are hashed from.
 */
export const groups: Kind<GroupsSource> = {
  scan(host, source) {
    const misses: Miss[] = [];
    const byGroup = source.groups.map((group) =>
      (group.usb.length > 0 ? usbUnits : pathUnits)(host, group, misses)
    );
    const units = concat(byGroup);
    // The matches of a lone glob all differ, which spares a pass over thousands of them.
    const isLoneGlob = source.groups.length === 1 && source.groups[0]?.paths.length === 1;
    return { hardware: isLoneGlob ? units : withoutReplaced(units), misses };
  },

  find(host, _source, granted) {
    const wanted = granted.paths.map(({ path }) => path);
    const paths = wanted.map((path) => atPath(host, path));
    const present = paths.every(({ nodes }) => nodes.length > 0);
    const hardware = present ? { name: granted.name, count: 1, paths } : undefined;
    return findByPaths(host, granted, { hardware, wanted, selected: false });
  },
};

/**
 * Units with the same paths have the same IDs, so a later one replaces as many of an earlier one's
 * shares as it has itself. If the earlier one has more, it keeps the rest.
 */
function withoutReplaced(units: readonly Hardware[]): Hardware[] {
  const replacedShares = new Map<string, number>();
  const kept: Hardware[] = [];
  for (const unit of units.toReversed()) {
    const { name, count } = unit;
    const share = replacedShares.get(name) ?? 0;
    if (count <= share) continue;
    replacedShares.set(name, count);
    const rest = {
      name: `${name} from ${share}`,
      count: count - share,
      continues: { name, share },
    };
    kept.push(share === 0 ? unit : { ...unit, ...rest });
  }
  return kept.reverse();
}

/** Pairs the matches of a group's globs by position. */
function pathUnits(host: Host, group: Group, misses: Miss[]): readonly Hardware[] {
  const { paths, count } = group;
  const [only] = paths;
  if (only && paths.length === 1) {
    const scan = scanGlob(host, only.pattern, {
      manner: group,
      build: (match, misses) =>
        counts(only, match) ? unitOf(host, [{ spec: only, match }], { count, misses }) : undefined,
    });
    misses.push(...scan.misses);
    return scan.hardware;
  }
  const columns = paths.map((spec) => {
    const matches = expand(host.tree, spec.pattern).filter((match) => counts(spec, match));
    if (matches.length === 0) misses.push(nothingAt(spec.pattern));
    return { spec, matches };
  }).filter(({ spec, matches }) => matches.length > 0 || !spec.optional);

  // The longest column sets the number of units. A shorter one repeats, but only `limit` times.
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
    const row = columns.map(({ spec, matches }) => (
      { spec, match: matches[unit % matches.length] as Match }
    ));
    return unitOf(host, row, { count, misses });
  });
}

/** A wildcard matches a dangling link, but a plain path does not. */
function counts({ pattern }: GroupPath, { found }: Match): boolean {
  return found !== undefined || isGlob(pattern);
}

/** One unit, from one match of each of its group's globs. */
function unitOf(
  host: Host,
  row: readonly { spec: GroupPath; match: Match }[],
  { count, misses }: { count: number; misses: Miss[] },
): Hardware {
  const paths: DevicePath[] = [];
  const mounts: Mount[] = [];
  let name = "";
  for (const { spec, match } of row) {
    const { path } = match;
    const { permissions } = spec;
    const containerPath = (spec.mountPath || path).replace(/\/$/, () => `/${basename(path)}`);
    name += path;
    const earlier = (spec.type === "mount" ? mounts : paths)
      .find((other) => other.containerPath === containerPath);
    if (earlier) {
      // The kubelet would keep the first, so leaving this one out changes nothing.
      const reason = `${earlier.path} is at ${quote(containerPath)} already`;
      misses.push({ subject: path, reason });
    } else if (spec.type === "mount") {
      mounts.push({ path, containerPath, readOnly: spec.readOnly });
    } else if (spec.type === "device") {
      paths.push({ ...matchPath(host, match, { permissions }), containerPath });
    }
  }
  return { name, count, paths, mounts };
}

/** All the USB devices that match make one unit, which has only their files in /dev/bus/usb. */
function usbUnits(host: Host, { usb, count }: Group, misses: Miss[]): Hardware[] {
  const selected = selectUsb(host, { selectors: usb });
  misses.push(...selected.misses);
  const devices = selected.devices.filter(({ name, strings, busNode }) => {
    const reason = strings?.unknown && `it cannot be read: ${strings.unknown}`;
    if (reason) misses.push({ subject: `USB ${name}`, reason });
    return !reason && busNode;
  });
  const names = usb.flatMap((selector) =>
    devices.filter((device) => meets(USB_RULES, [selector], device)).map(({ busPath }) => busPath)
  );
  const paths = names.map((path) => atPath(host, path));
  return names.length === 0 ? [] : [{ name: names.join(""), count, paths }];
}
