// What the usb, hub, pci and sysfs kinds have in common. Each of their devices has several device
// files, each has a role such as "if0-tty0" that outlasts a replug, and the config's `nodes` and
// `containerPath` choose among them. This file makes that choice, for a scan and for a pod that
// holds the device. It does not read the host.

import { basename } from "../core/paths.ts";
import { type DeviceNode, presentNumbers } from "../host/device_nodes.ts";
import type { KernelDevice } from "../host/devices.ts";
import { uncounted } from "../host/place.ts";
import type { GrantedPath } from "../model/entry.ts";
import type { Found, Granted } from "../model/finding.ts";
import type { DevicePath, Hardware, Miss } from "../model/hardware.ts";
import type { Scan } from "../model/scan.ts";
import type { NodeChoice } from "../model/spec.ts";
import { collisionIn, nodePath } from "./device_path.ts";
import { closest, describeLack, Fit, type Namer, namer, names } from "./node_names.ts";

/**
 * The kinds of device file that libraries find only by the name that sysfs gives now, as libusb
 * does the files in /dev/bus/usb. With CDI, such a device file moves to that name in a container
 * that restarts after a replug.
 */
const REOPENED = new Set("bus hub drm accel apex infiniband_verbs infiniband_mad".split(" "));
const PARTITION_ROLE = /block\d+p\d+$/;
const SETTLING = "its drivers are still making its device files";

/** A device as the host shows it. */
interface Subject {
  readonly nodes: readonly DeviceNode[];
  /** The device files of its subfunctions, which only a pod that was already granted them keeps. */
  readonly formerNodes?: readonly DeviceNode[];
  /** Whether its drivers have stopped making device files. */
  readonly settled: boolean;
  /** Why it cannot be used, whatever the config says. */
  readonly problem: string | undefined;
}

/** A device as one resource would give it. */
export interface Choice extends Subject {
  readonly hardware: Hardware;
  /** Why the config's `nodes` and `containerPath` do not suit it. */
  readonly unfit: string | undefined;
  /** A chosen device file that sysfs names and /dev lacks. */
  readonly absent: string | undefined;
}

/** Gives some hardware the device files of `subject` that the config chooses. */
export function choose(
  subject: Subject,
  choice: NodeChoice,
  hardware: Omit<Hardware, "paths" | "count">,
): Choice {
  const { containerPaths, permissions, count } = choice;
  const wanted = choice.nodes?.map(namer);
  const placed = Object.keys(containerPaths).map(namer);
  const chosen = subject.nodes.filter((node) => wanted?.some((one) => names(one, node)) ?? true);
  const paths = chosen.flatMap((node) => {
    const entry = closest(placed, node)?.entry;
    const containerPath = entry === undefined ? undefined : containerPaths[entry];
    const required = isRequired(node, [...wanted ?? [], ...placed]);
    return pathOf(node, { containerPath, permissions, required });
  });

  // Every entry of `nodes` must name a device file. Of the entries of `containerPath`, one is
  // enough.
  const isMet = (entry: Namer): boolean => chosen.some((one) => one.node && names(entry, one));
  const lacking = wanted?.filter((entry) => !isMet(entry)) ?? [];
  let unfit: string | undefined;
  if (lacking.length > 0) unfit = describeLack(lacking, "nodes", subject.nodes);
  else if (placed.length > 0 && !placed.some(isMet)) {
    unfit = describeLack(placed, "containerPath", chosen);
  } else unfit = collisionIn(paths);
  const absent = chosen.find(({ node }) => !node)?.path;
  return { ...subject, hardware: { ...hardware, count, paths }, unfit, absent };
}

/**
 * Like {@linkcode choose}, for a device that is not settled while /dev lacks a chosen device file.
 */
export function chooseBelow(
  device: KernelDevice,
  choice: NodeChoice,
  hardware: Omit<Hardware, "paths" | "count">,
): Choice {
  const chosen = choose(device, choice, hardware);
  return { ...chosen, settled: chosen.settled && !chosen.absent };
}

/**
 * A scan that is being put together. A kind calls {@linkcode add} or {@linkcode miss} for each
 * device that its selectors match, and then {@linkcode finish} once.
 */
export class ChoiceScan {
  readonly #hardware: Hardware[] = [];
  readonly #reserved: Hardware[] = [];
  readonly #misses: Miss[] = [];

  /**
   * Offers a device. One that is not ready is reserved, so that no later resource takes it, with
   * the reason.
   */
  add(choice: Choice, subject: () => string): void {
    const { hardware, problem, settled, absent } = choice;
    const reason = whyNotReady(choice);
    if (reason === undefined) {
      this.#hardware.push(hardware);
      return;
    }
    this.#reserved.push(hardware);
    // A device that is merely settling will be offered in a moment, so the log can do without it.
    const minor = !problem && !settled && !absent;
    this.miss({ subject: subject(), reason, name: hardware.name, hardware, minor });
  }

  miss(miss: Miss): void {
    this.#misses.push(miss);
  }

  /**
   * @param others The near misses. They come last, since why a match is not offered matters more.
   */
  finish(others: readonly Miss[]): Scan {
    const misses = [...this.#misses, ...others];
    return { hardware: this.#hardware, reserved: this.#reserved, misses };
  }
}

/**
 * What a pod that was granted a device has of it now. It keeps device files that an edit has left
 * out.
 */
export function forHolder(
  { hardware, nodes, formerNodes = [], settled, problem, unfit, absent }: Choice,
  { paths: granted }: Granted,
): Pick<Found, "hardware" | "settling" | "suspects"> {
  const isNowChosen = ({ role }: DeviceNode): boolean => hasRole(hardware.paths, role);
  const retained = [...nodes, ...formerNodes].filter((node) => !isNowChosen(node))
    .flatMap((node) => retainedPath(node, granted));
  const paths = retained.length > 0 ? [...hardware.paths, ...retained] : hardware.paths;
  const lost = granted.filter(({ role }) => !hasRole(paths, role));

  // A pod that has the device need not wait for device files that it was not granted, nor have all
  // that the config now asks.
  const isWhole = granted.length > 0 && lost.length === 0;
  const suffices = granted.length > 0 && !lost.some(({ required }) => required);
  const settling = !settled && !problem && !isWhole;
  let reason = problem;
  if (settling) reason = absent ? notAppeared(absent) : SETTLING;
  else if (!suffices) reason ??= unfit;

  // When libusb detaches a driver, the tty goes, but the device's file in /dev/bus/usb still
  // reaches the same hardware, and so must be kept from other pods. Behind a hub, the roles of one
  // device begin alike, as "p2-bus" and "p2-if0-tty0" do.
  const hasLostNode = (bus: DeviceNode): boolean =>
    lost.some(({ role }) => role?.startsWith(bus.role.replace(/bus$/, "")));
  const suspects = presentNumbers(nodes.filter((node) => node.kind === "bus" && hasLostNode(node)));
  const isAsChosen = !reason && retained.length === 0;
  return {
    hardware: isAsChosen ? hardware : { ...hardware, paths, problem: reason },
    settling,
    suspects,
  };
}

function whyNotReady({ problem, settled, unfit, absent }: Choice): string | undefined {
  if (problem !== undefined) return problem;
  if (settled) return unfit;
  return absent ? notAppeared(absent) : unfit ?? SETTLING;
}

function notAppeared(path: string): string {
  return `${path} has not appeared`;
}

/** Whether the config names a device file, so that a container must not start without it. */
function isRequired(node: DeviceNode, entries: readonly Namer[]): boolean {
  // A pod that is given a disk may delete its partitions, and must still restart.
  const least = PARTITION_ROLE.test(node.role) ? Fit.Role : Fit.Kind;
  return entries.some(({ fit }) => fit(node) >= least);
}

function hasRole(paths: readonly Pick<GrantedPath, "role">[], role: string | undefined): boolean {
  return paths.some((path) => path.role === role);
}

/**
 * A device file that the config no longer chooses, as it was granted. There is none if it was not.
 */
function retainedPath(node: DeviceNode, granted: readonly GrantedPath[]): DevicePath[] {
  const before = granted
    .find(({ role, path }) => role === node.role && sortOf(path) === sortOf(node.path));
  if (!before) return [];
  const { containerPath, path, indexed = false, permissions = "rw", required = false } = before;
  const place = containerPath === path ? {} : { containerPath, indexed, moves: false };
  return pathOf(node, { permissions, required }).map((now) => ({
    ...now,
    ...place,
    retained: true,
  }));
}

/**
 * What a device file's name has in common with its names after any replug: "sd" for sdb, "sr" for
 * sr0.
 */
function sortOf(path: string): string {
  return uncounted(basename(path)).replace(/\d/g, "");
}

/** The path that gives a container a device file. There is none while /dev lacks the file. */
function pathOf(
  { node, kind, role }: DeviceNode,
  placing: { containerPath?: string | undefined; permissions: string; required: boolean },
): DevicePath[] {
  if (node === undefined) return [];
  const path = { ...nodePath(node, placing), kind, role, required: placing.required };
  return [REOPENED.has(kind) ? { ...path, moves: placing.containerPath === undefined } : path];
}
