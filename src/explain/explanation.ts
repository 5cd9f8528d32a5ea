// What `explain --json` and `devices --json` print, and the pieces in which a daemon sends it.
// Programs read these fields, so none may change its meaning. From JSON, a field that is undefined
// here arrives as null.

import type { Config } from "../config/config.ts";
import type { FullGrant } from "../core/device.ts";
import type { Obstacles } from "../follow/dry_run.ts";
import type { ApiProblem } from "../kube/api_problems.ts";
import type { ClaimProblem } from "../kube/resource_claims.ts";
import type { Holder } from "../model/holder.ts";
import type { Status } from "../plugin/plugin.ts";
import type { ExplainedDra } from "./cluster.ts";

/**
 * One device file in a container. `nodes` and `containerPath` can name it by its kind or its role.
 */
type ExplainedNode = FullGrant["nodes"][number] & {
  readonly target: string;
  readonly kind: string | undefined;
  readonly role: string | undefined;
};

/** One piece of hardware, with all its shares. */
export interface ExplainedDevice {
  readonly ids: readonly string[];
  readonly label: string | undefined;
  readonly health: "Healthy" | "Unhealthy";
  readonly reason: string | undefined;
  /**
   * What its program's hooks say of it. A device that a pod holds stays healthy in spite of that.
   */
  readonly condition: string | undefined;
  readonly numa: number | undefined;
  /** What a container that holds only this would find. */
  readonly container: Pick<FullGrant, "mounts" | "env"> & {
    readonly nodes: readonly ExplainedNode[];
  };
  /** What udev knows of each of its device files. Undefined unless the resource has `udev`. */
  readonly udev: readonly ExplainedUdev[] | undefined;
  readonly holders: readonly Holder[];
}

/**
 * One device file under the kernel's name, with its links or the reason that udev's data is
 * missing.
 */
export interface ExplainedUdev {
  readonly path: string;
  readonly links: readonly string[];
  readonly problem: string | undefined;
}

/** Something that a resource does not offer. */
export interface ExplainedMiss {
  readonly subject: string;
  readonly reason: string;
  /**
   * - `hardware`: it is in the explanation's `hardware` too, with this reason.
   * - `intended`: `exclude` leaves it out, or an earlier resource has it.
   * - `hint`: it nearly matches, and may be the device that was meant.
   * - `lacking`: the config asks for something that is not there.
   */
  readonly sort: "hardware" | "intended" | "hint" | "lacking";
}

/** What tells a person which device something is, and where. */
export interface Description {
  /** For people, such as "Zigbee Dongle (10c4:ea60)". Its wording may change. */
  readonly label: string | undefined;
  /** Its vendor's and product's IDs, or the model that a disk reports. */
  readonly model: string | undefined;
  /** Its serial, or else its wwid. */
  readonly serial: string | undefined;
  /** Its PCI address, or a mediated device's UUID. */
  readonly address: string | undefined;
  /** Its USB port. This and `files` are where it was last seen, if it is away. */
  readonly port: string | undefined;
  /** Its own device files on the host. */
  readonly files: readonly string[];
  /** The host path by which a pod has it, if its resource goes by paths. */
  readonly path: string | undefined;
  /** Whether its pod gets it back wherever it is plugged in, or only in the same place. */
  readonly knownBy: "serial" | "place";
}

/**
 * One piece of a resource's hardware, whether or not it is there and offered: a line of `nodeplug
 * devices`.
 */
export interface ListedHardware extends Description {
  readonly resource: string;
  /** Its ID, or that of its first share. */
  readonly id: string;
  readonly state: "free" | "in use" | "away" | "withheld";
  /** Why it is away or withheld. For one that is in use, why the next pod would not get it. */
  readonly reason: string | undefined;
  /** How many pods may have it at once. */
  readonly shares: number;
  /** How many of those shares pods have. */
  readonly held: number;
  /** How many are offered and not held. */
  readonly free: number;
  readonly holders: readonly Holder[];
}

export interface ExplainedResource {
  readonly name: string;
  readonly format: string;
  /** Where it stands with the kubelet. Undefined in a dry run. */
  readonly status: Status | undefined;
  readonly cdi: boolean;
  /** Undefined unless it has `dra`. */
  readonly dra: ExplainedDra | undefined;
  /** Undefined unless it has `follow`. */
  readonly follow: Obstacles | undefined;
  readonly capacity: number;
  readonly allocatable: number;
  readonly devices: readonly ExplainedDevice[];
  readonly misses: readonly ExplainedMiss[];
  readonly advice: readonly string[];
}

/** What a config does or would do on this host. It is the output of `explain --json`. */
export interface Explanation {
  /** The daemon whose own view this is. Undefined in a dry run. */
  readonly daemon: { readonly version: string; readonly config: string | undefined } | undefined;
  readonly resources: readonly ExplainedResource[];
  readonly hardware: readonly ListedHardware[];
  readonly skipped: NonNullable<Config["skipped"]>;
  readonly warnings: readonly string[];
  /** IDs that pods hold in the config's domains, and that it would not offer. */
  readonly stranded: readonly Holder[];
  /** IDs that pods hold and that the config would offer, but whose device is not to be had now. */
  readonly away: readonly Holder[];
  /** IDs whose containers have not restarted since their devices were given other numbers. */
  readonly stale: readonly Holder[];
  /** What pods hold in other domains: another plugin's devices, or an older config's. */
  readonly others: readonly Holder[];
  /** What would keep `dra`, `evictAfter` or Events from working. */
  readonly apiProblems: readonly ApiProblem[];
  /** The ResourceClaims whose pods are stuck. Only a running daemon knows of any. */
  readonly claimProblems: readonly ClaimProblem[];
  /** Why it is not known who holds what, if it is not. */
  readonly holdersUnknown: string | undefined;
}

type Summary = Omit<Explanation, "resources" | "hardware">;

/** An explanation whose devices are worked out only as they are read. */
export interface Outline {
  readonly summary: Summary;
  readonly resources: Iterable<{
    readonly resource: Omit<ExplainedResource, "devices">;
    readonly devices: () => Iterable<ExplainedDevice>;
  }>;
  readonly hardware: AsyncIterable<ListedHardware>;
}

/** An explanation in pieces, so that a daemon need never have all of a large host's in memory. */
export type Piece =
  | { readonly resource: Omit<ExplainedResource, "devices"> }
  | { readonly device: ExplainedDevice }
  | { readonly summary: Summary }
  | { readonly hardware: ListedHardware }
  | { readonly end: true };

/** The pieces that {@linkcode assemble} takes. Each device follows its resource. */
export async function* piecesOf(outline: Outline): AsyncGenerator<Piece> {
  for (const { resource, devices } of outline.resources) {
    yield { resource };
    for (const device of devices()) yield { device };
  }
  yield { summary: outline.summary };
  for await (const hardware of outline.hardware) yield { hardware };
  yield { end: true };
}

/** Puts the pieces together. It gives undefined if they stop short of the end. */
export function assemble(pieces: Iterable<Piece>): Explanation | undefined {
  const resources: (ExplainedResource & { devices: ExplainedDevice[] })[] = [];
  const hardware: ListedHardware[] = [];
  let summary: Summary | undefined;
  for (const piece of pieces) {
    if ("resource" in piece) resources.push({ ...piece.resource, devices: [] });
    else if ("device" in piece) resources.at(-1)?.devices.push(piece.device);
    else if ("summary" in piece) summary = piece.summary;
    else if ("hardware" in piece) hardware.push(piece.hardware);
    else return summary && { resources, hardware, ...summary };
  }
  return undefined;
}

/**
 * The whole explanation. It keeps no resource's devices, since a dry run may share the daemon's
 * memory limit.
 */
export async function explanationOf(outline: Outline): Promise<Explanation> {
  const resources = Array.from(outline.resources, ({ resource, devices }) => ({
    ...resource,
    get devices() {
      return [...devices()];
    },
  }));
  const hardware: ListedHardware[] = [];
  for await (const one of outline.hardware) hardware.push(one);
  return { resources, hardware, ...outline.summary };
}

/** An explanation with only what bears on one resource. */
export function aboutResource(whole: Explanation, name: string): Explanation {
  const own = <T extends { resource: string }>(all: readonly T[]): T[] =>
    all.filter(({ resource }) => resource === name);
  return {
    ...whole,
    resources: whole.resources.filter((resource) => resource.name === name),
    skipped: whole.skipped.filter((resource) => resource.name === name),
    hardware: own(whole.hardware),
    stranded: own(whole.stranded),
    away: own(whole.away),
    stale: own(whole.stale),
    others: own(whole.others),
  };
}
