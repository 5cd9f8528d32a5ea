// How an entry of a resource's `nodes` or `containerPath` names one of a device's files. It may
// give the file's role ("if1-tty0"), its name under /dev ("ttyUSB*") or its kind ("tty").

import { abridgedLine } from "../core/counting.ts";
import { quote } from "../core/errors.ts";
import { textMatcher } from "../core/glob.ts";
import { basename } from "../core/paths.ts";
import type { DeviceNode } from "../host/device_nodes.ts";

/**
 * A glob that begins as a role does. Any other is for kernel names alone, or "p*" would match both.
 */
const ROLE_GLOB = /^((if|p)[\d*?[][^-]*|dev)-/;
/** How many of a device's files a message lists. */
const MAX_LISTED = 8;

/**
 * How closely an entry names a device file. Of several entries, the closest decides the file's
 * container path.
 */
export const Fit = { None: 0, Kind: 1, Name: 2, Role: 3 } as const;

/** One entry, ready to be tried on device files. */
export interface Namer {
  readonly entry: string;
  /** One of the values of {@linkcode Fit}. */
  readonly fit: (node: DeviceNode) => number;
}

export function namer(entry: string): Namer {
  const matches = textMatcher(entry);
  const isRoleGlob = ROLE_GLOB.test(entry);
  const fit = ({ role, kind, path }: DeviceNode): number => {
    if (entry === role) return Fit.Role;
    const name = entry.includes("/") ? path.slice("/dev/".length) : basename(path);
    if (matches(name) || (isRoleGlob && matches(role))) return Fit.Name;
    return entry === kind ? Fit.Kind : Fit.None;
  };
  return { entry, fit };
}

/** Whether an entry names the device file at all. */
export function names({ fit }: Namer, node: DeviceNode): boolean {
  return fit(node) !== Fit.None;
}

/** The entry that names a device file most closely. Of equals, it is the first. */
export function closest(namers: readonly Namer[], node: DeviceNode): Namer | undefined {
  return namers.filter((one) => names(one, node)).sort((a, b) => b.fit(node) - a.fit(node))[0];
}

/**
 * Says that some entries of the config's `key` name none of `nodes`, and lists what they could
 * name.
 */
export function describeLack(
  entries: readonly Namer[],
  key: string,
  nodes: readonly DeviceNode[],
): string {
  const wanted = entries.map(({ entry }) => /^[\w.-]+$/.test(entry) ? entry : quote(entry));
  const present = nodes.filter(({ node }) => node)
    .map(({ path, role }) => role === "bus" ? role : `${role} (${basename(path)})`);
  const lack = `it has no ${wanted.join(" or ")} device file, which the key "${key}" names`;
  // A USB device has its bus file with no driver at all.
  return present.some((other) => other !== "bus")
    ? `${lack}; it has ${abridgedLine(present, MAX_LISTED)}`
    : `${lack}. Load the device's kernel module on the host`;
}
