// Writes the keys that follow a resource's selector: which device files it gives (`nodes`), where
// the container sees them (`containerPath`), and what comes with them (`with`).

import { attempt } from "../core/errors.ts";
import { basename } from "../core/paths.ts";
import type { DeviceNode } from "../host/device_nodes.ts";
import { nodesAt } from "../host/glob.ts";
import type { Host } from "../host/host.ts";
import { choose } from "../kinds/node_choice.ts";
import type { Keys } from "./entry.ts";
import type { Rule } from "./rule.ts";

/** The device files that entries of the key `nodes` would choose, by the daemon's own code. */
export function chosenBy(entries: readonly string[], nodes: readonly DeviceNode[]): string[] {
  const choice = { nodes: entries, containerPaths: {}, permissions: "rw", count: 1 };
  const { hardware, absent } = choose({ nodes, settled: true, problem: undefined }, choice, {
    name: "",
  });
  return [...hardware.paths.map(({ path }) => path), ...absent ? [absent] : []];
}

/**
 * The entries of `nodes` that every device has a file for. A device that lacked one would be held
 * back.
 */
export function common(
  entries: readonly string[],
  devices: readonly (readonly DeviceNode[])[],
): string[] {
  return [...new Set(entries)]
    .filter((entry) => devices.every((nodes) => chosenBy([entry], nodes).length > 0));
}

/** The device files that a path in `with` leads to. */
export function nodesFor({ tree }: Host, path: string): string[] {
  const found = attempt(() => tree.resolve(path));
  return (found && attempt(() => nodesAt(tree, found)))?.map((node) => node.path) ?? [];
}

/** `with`, `count` and `udev`, which are the same however the hardware is selected. */
export function closingKeys(host: Host, rule: Rule): Keys {
  const paths = (rule.with ?? []).filter((path) => nodesFor(host, path).length > 0);
  return { with: paths.length > 0 ? paths : undefined, count: rule.count, udev: rule.udev };
}

/** The `containerPath` for a pool, given the files of each of its devices. */
export function placing(
  { place }: Rule,
  name: string,
  devices: readonly (readonly DeviceNode[])[],
): Keys | undefined {
  const nodes = devices.flat();
  if (place === "serial") {
    const { length } = nodes.filter(({ kind }) => kind === "tty");
    // A name of its own under /dev/serial cannot be one that a container has already.
    return length > 0 ? { tty: `/dev/serial/${name}${length > 1 ? "-{index}" : ""}` } : undefined;
  }
  // A container's first card is card 0, which is ALSA's default.
  const number = devices.length > 1 ? "{index}" : "0";
  const paths = nodes.flatMap(({ path }) => {
    const [, stem, rest] = /^([a-z]+C)\d+(\w*)$/.exec(basename(path)) ?? [];
    return place && stem ? [[`${stem}*${rest}`, `/dev/snd/${stem}${number}${rest}`]] : [];
  });
  return paths.length > 0 ? Object.fromEntries(paths) : undefined;
}

/** The glob for a device's own text. Undefined for the rare text that a config would misread. */
export function globFor(text: string | undefined): string | undefined {
  // The signs of a regular expression or a placeholder are escaped too, or the config's reader
  // would warn of them.
  return text && text.length <= 128 ? text.replace(/[*?[\\{|^$]|(?<=[.\]])\+/g, "\\$&") : undefined;
}
