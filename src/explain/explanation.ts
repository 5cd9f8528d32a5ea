import type { Config } from "../config/config.ts";
import type { FullGrant } from "../core/device.ts";
import type { Obstacles } from "../follow/dry_run.ts";
import type { ApiProblem } from "../kube/api_problems.ts";
import type { ClaimProblem } from "../kube/resource_claims.ts";
import type { Miss } from "../model/hardware.ts";
import type { Holder } from "../model/holder.ts";
import type { Status } from "../plugin/plugin.ts";
import type { ExplainedDra } from "./cluster.ts";

/** One node in a container. Its kind and role are what `nodes` and `containerPath` can call it. */
export type ExplainedNode = FullGrant["nodes"][number] & {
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
  /** What its program's hooks say of it. A device that a pod holds stays healthy in spite of that. */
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

/** One device file under the kernel's name, with its links or the reason that udev's data is missing. */
export interface ExplainedUdev {
  readonly path: string;
  readonly links: readonly string[];
  readonly problem: string | undefined;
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
  readonly misses: readonly Miss[];
  readonly advice: readonly string[];
}

/** What a config does or would do on this host. It is the output of `explain --json`. */
export interface Explanation {
  /** The daemon whose own view this is. Undefined in a dry run. */
  readonly daemon: { readonly version: string; readonly config: string | undefined } | undefined;
  readonly resources: readonly ExplainedResource[];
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

/** An explanation whose devices are worked out only as they are read. */
export interface Outline {
  readonly summary: Omit<Explanation, "resources">;
  readonly resources: Iterable<{
    readonly resource: Omit<ExplainedResource, "devices">;
    readonly devices: () => Iterable<ExplainedDevice>;
  }>;
}

/** An explanation in pieces, so that a daemon need never have all of a large host's in memory. */
export type Piece =
  | { readonly summary: Omit<Explanation, "resources"> }
  | { readonly resource: Omit<ExplainedResource, "devices"> }
  | { readonly device: ExplainedDevice };

/** The pieces that {@linkcode assemble} takes. */
export function* piecesOf({ summary, resources }: Outline): Generator<Piece> {
  for (const { resource, devices } of resources) {
    yield { resource };
    for (const device of devices()) yield { device };
  }
  yield { summary };
}

/** The whole explanation. It keeps no device, since a dry run may share the daemon's memory limit. */
export function explanationOf({ summary, resources }: Outline): Explanation {
  return {
    resources: Array.from(resources, ({ resource, devices }) => ({
      ...resource,
      get devices() {
        return [...devices()];
      },
    })),
    ...summary,
  };
}

/** Puts the pieces together. Each device follows its resource, and the summary comes last. */
export function assemble(pieces: Iterable<Piece>): Explanation {
  const resources: (ExplainedResource & { devices: ExplainedDevice[] })[] = [];
  for (const piece of pieces) {
    if ("summary" in piece) return { resources, ...piece.summary };
    if ("resource" in piece) resources.push({ ...piece.resource, devices: [] });
    else resources.at(-1)?.devices.push(piece.device);
  }
  throw new Error("The explanation was cut short");
}
