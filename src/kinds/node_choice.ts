import { quote } from "../core/errors.ts";
import { textMatcher } from "../core/glob.ts";
import { nodeNumber } from "../core/host_node.ts";
import { basename } from "../core/paths.ts";
import type { DeviceNode } from "../host/device_nodes.ts";
import type { KernelDevice } from "../host/devices.ts";
import { uncounted } from "../host/place.ts";
import type { Found, Granted } from "../model/finding.ts";
import type { DevicePath, Hardware, Miss } from "../model/hardware.ts";
import type { Scan } from "../model/scan.ts";
import type { NodeChoice } from "../model/spec.ts";
import { collisionIn, nodePath } from "./device_path.ts";

// What usb, hub, pci and sysfs have in common: a device has nodes, each with a role, and the config
// chooses among them.

/** The kinds of node that libraries open by the name that sysfs gives now. */
const REOPENED = new Set("bus hub drm accel apex infiniband_verbs infiniband_mad".split(" "));
/** A glob that begins as a role does. Any other is for kernel names alone, or "p*" would match both. */
const ROLE_GLOB = /^((if|p)[\d*?[][^-]*|dev)-/;
const SETTLING = "its drivers are still making its nodes";
const MAX_LISTED = 8;

/** A device as the host shows it. */
export interface Subject {
  readonly nodes: readonly DeviceNode[];
  /** The device files of its subfunctions, which only a pod that was already granted them keeps. */
  readonly formerNodes?: readonly DeviceNode[];
  readonly settled: boolean;
  /** Why it cannot be used, whatever the config says. */
  readonly problem: string | undefined;
}

/** A device as one resource would give it. */
export interface Choice extends Subject {
  readonly hardware: Hardware;
  /** Why the config's `nodes` and `containerPath` do not suit it. */
  readonly unfit: string | undefined;
  /** A chosen node that sysfs names and /dev lacks. */
  readonly absent: string | undefined;
}

/** Gives some hardware the nodes of `subject` that the config chooses. */
export function choose(
  subject: Subject,
  choice: NodeChoice,
  hardware: Omit<Hardware, "paths" | "count">,
): Choice {
  const { nodes } = subject, { containerPaths, permissions, count } = choice;
  const wanted = choice.nodes?.map(namer), placed = Object.keys(containerPaths).map(namer);
  const chosen = nodes.filter((node) => wanted?.some(({ fit }) => fit(node)) ?? true);
  const paths = chosen.flatMap((node) => {
    const [best] = placed.filter(({ fit }) => fit(node)).sort((a, b) => b.fit(node) - a.fit(node));
    const containerPath = best && containerPaths[best.entry];
    // A pod that is given a disk may delete its partitions, and must still restart.
    const required = [...wanted ?? [], ...placed]
      .some(({ fit }) => fit(node) > (/block\d+p\d+$/.test(node.role) ? Fit.Name : Fit.None));
    return pathOf(node, { containerPath, permissions, required });
  });

  const present = chosen.filter(({ node }) => node);
  const lacking = wanted?.filter(({ fit }) => !present.some(fit)) ?? [];
  const unplaced = placed.some(({ fit }) => present.some(fit)) ? [] : placed;
  const unfit = lacking.length > 0
    ? lack(lacking, "nodes", nodes)
    : unplaced.length > 0
    ? lack(unplaced, "containerPath", chosen)
    : collisionIn(paths);
  const absent = chosen.find(({ node }) => !node)?.path;
  return { ...subject, hardware: { ...hardware, count, paths }, unfit, absent };
}

/** Like {@linkcode choose}, for a device that is not settled while /dev lacks a chosen node. */
export function chooseBelow(
  device: KernelDevice,
  choice: NodeChoice,
  hardware: Omit<Hardware, "paths" | "count">,
): Choice {
  const chosen = choose(device, choice, hardware);
  return { ...chosen, settled: chosen.settled && !chosen.absent };
}

/** A scan that is being put together. Why a match is not offered comes before all other misses. */
export class ChoiceScan {
  readonly #hardware: Hardware[] = [];
  readonly #reserved: Hardware[] = [];
  readonly #misses: Miss[] = [];

  /** Offers a device, or reserves it with the reason that it is not ready. */
  add({ hardware, problem, settled, unfit, absent }: Choice, subject: () => string): void {
    const reason = problem ??
      (settled ? unfit : absent ? `${absent} has not appeared` : unfit ?? SETTLING);
    if (reason === undefined) return void this.#hardware.push(hardware);
    this.#reserved.push(hardware);
    const minor = !problem && !settled && !absent;
    this.miss({ subject: subject(), reason, name: hardware.name, minor });
  }

  miss(miss: Miss): void {
    this.#misses.push(miss);
  }

  finish(others: readonly Miss[]): Scan {
    const misses = [...this.#misses, ...others];
    return { hardware: this.#hardware, reserved: this.#reserved, misses };
  }
}

/** What a pod that was granted a device has of it now. It keeps nodes that an edit has left out. */
export function forHolder(
  { hardware, nodes, formerNodes = [], settled, problem, unfit, absent }: Choice,
  { paths: granted }: Granted,
): Pick<Found, "hardware" | "settling" | "suspects"> {
  const has = (paths: readonly { role?: string | undefined }[], role: string | undefined) =>
    paths.some((path) => path.role === role);
  const retained = [...nodes, ...formerNodes].flatMap((node) => {
    const before = !has(hardware.paths, node.role) &&
      granted.find(({ role, path }) => role === node.role && sortOf(path) === sortOf(node.path));
    if (!before) return [];
    const { containerPath, path, indexed = false, permissions = "rw", required = false } = before;
    const isPlaced = containerPath !== path;
    return pathOf(node, { permissions, required }).map((now) => (
      { ...now, ...isPlaced && { containerPath, indexed, moves: false }, retained: true }
    ));
  });
  const paths = retained.length > 0 ? [...hardware.paths, ...retained] : hardware.paths;
  const lost = granted.filter(({ role }) => !has(paths, role));
  // A holder need not wait for nodes that it was not granted.
  const isWhole = granted.length > 0 && lost.length === 0;
  const settling = !settled && !problem && !isWhole;
  const suffices = granted.length > 0 && !lost.some(({ required }) => required);
  const waiting = absent ? `${absent} has not appeared` : SETTLING;
  const reason = problem ?? (settling ? waiting : suffices ? undefined : unfit);
  return {
    hardware: reason || paths !== hardware.paths
      ? { ...hardware, paths, problem: reason }
      : hardware,
    settling,
    suspects: numbersOf(
      nodes.filter(({ kind, role }) =>
        kind === "bus" && lost.some((path) => path.role?.startsWith(role.replace(/bus$/, "")))
      ),
    ),
  };
}

/** The numbers of those nodes that exist. */
export function numbersOf(nodes: readonly DeviceNode[]): number[] {
  return nodes.flatMap(({ node }) => node ? nodeNumber(node.entry) : []);
}

/** Whether one of the nodes is the very one that a pod was granted. */
export function hasGrantedNode(nodes: readonly DeviceNode[], granted: Granted): boolean {
  return nodes.some(({ node }) =>
    granted.nodes.some(({ path, entry }) => path === node?.path && entry.stamp === node.entry.stamp)
  );
}

/** Whether a device would give a container one of these nodes. */
export function givesAny(
  { hardware: { paths, covers = [] } }: Choice,
  numbers: Set<number>,
): boolean {
  return numbers.size > 0 && [
    ...covers,
    ...paths.flatMap((
      { nodes, covers = [] },
    ) => [...nodes.map((n) => nodeNumber(n.entry)), ...covers]),
  ].some((number) => numbers.has(number));
}

/** What a node's name has in common with its names after any replug. */
function sortOf(path: string): string {
  return uncounted(basename(path)).replace(/\d/g, "");
}

/** How closely an entry of `nodes` or `containerPath` names a node. The closest decides its path. */
const Fit = { None: 0, Kind: 1, Name: 2, Role: 3 } as const;

interface Namer {
  readonly entry: string;
  readonly fit: (node: DeviceNode) => number;
}

function namer(entry: string): Namer {
  const matches = textMatcher(entry), isRoleGlob = ROLE_GLOB.test(entry);
  const fit = ({ role, kind, path }: DeviceNode): number => {
    if (entry === role) return Fit.Role;
    const name = entry.includes("/") ? path.slice("/dev/".length) : basename(path);
    if (matches(name) || (isRoleGlob && matches(role))) return Fit.Name;
    return entry === kind ? Fit.Kind : Fit.None;
  };
  return { entry, fit };
}

function pathOf(
  { node, kind, role }: DeviceNode,
  placing: { containerPath?: string | undefined; permissions: string; required: boolean },
): DevicePath[] {
  if (node === undefined) return [];
  return [{
    ...nodePath(node, placing),
    kind,
    role,
    required: placing.required,
    ...REOPENED.has(kind) && { moves: placing.containerPath === undefined },
  }];
}

function lack(entries: readonly Namer[], key: string, nodes: readonly DeviceNode[]): string {
  const names = entries.map(({ entry }) => /^[\w.-]+$/.test(entry) ? entry : quote(entry));
  const others = nodes.filter(({ node }) => node).map(({ path, role }) =>
    role === "bus" ? role : `${role} (${basename(path)})`
  );
  const more = others.length > MAX_LISTED ? ` and ${others.length - MAX_LISTED} more` : "";
  const hint = others.some((other) => other !== "bus")
    ? `it has ${others.slice(0, MAX_LISTED).join(", ")}${more}`
    : "is its driver loaded?";
  return `it has no ${names.join(" or ")} node for ${key}; ${hint}`;
}
