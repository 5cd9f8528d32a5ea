import { messageOf } from "../core/errors.ts";
import { isNode } from "../core/file_system.ts";
import type { HostNode } from "../core/host_node.ts";
import type { Host } from "../host/host.ts";
import type { Reader } from "../host/readers.ts";
import { coveredBy, mayCover } from "../kinds/device_path.ts";
import { findFor } from "../kinds/kinds.ts";
import type { Booking } from "../ledger/booking.ts";
import { responsesOf } from "../model/entry.ts";
import type { Finding } from "../model/finding.ts";
import type { Hardware } from "../model/hardware.ts";
import type { ResourceSpec } from "../model/spec.ts";
import type { Contender } from "./overlaps.ts";

/** Where one grant's hardware is now. */
export interface Tracked {
  readonly booking: Booking;
  readonly reader: Reader;
  finding: Finding;
  /** The spec that `finding` was made by. */
  spec: ResourceSpec;
  /** The nodes that it was last seen with, as far as they still exist. */
  alive: readonly HostNode[];
  /** The numbers of the nodes that `alive` gives access to, such as a former disk's partitions. */
  covers: readonly number[];
  /** The hardware under its granted name, if it is there and no other has it. */
  hardware: Hardware | undefined;
  /** `hardware`, with the paths that its containers get in place of those that a new one would. */
  delivered: Hardware | undefined;
  /** What a running container may have: `delivered`, or else the paths that never went away. */
  present: Hardware | undefined;
  /** Why `hardware` is undefined, if it is. */
  problem: string | undefined;
  /** The numbers of the nodes that its pods have or would get. */
  holds: readonly number[];
  /** The numbers of the nodes that may be it, while it is missing. */
  suspects: readonly number[];
  /** The numbers of the nodes that came with it, which only an exclusive claim has to wait for. */
  shares: readonly number[];
}

/** What a grant's hardware is looked for in. */
export interface Surroundings {
  readonly host: Host;
  /** The kernel's boot ID. */
  readonly boot: string;
  /** The resource of this name in the config, if there is one. */
  readonly configured: (name: string) => Contender | undefined;
}

/** The binding of a grant whose hardware has not been looked for. */
export function createBinding(booking: Booking, reader: Reader): Tracked {
  return {
    booking,
    spec: booking.entry.spec,
    finding: { problem: "", suspects: [] },
    alive: [],
    covers: [],
    hardware: undefined,
    delivered: undefined,
    present: undefined,
    problem: undefined,
    holds: [],
    suspects: [],
    shares: [],
    reader,
  };
}

/** Looks for a grant's hardware on the host. */
export function findHardware(binding: Tracked, { host, boot, configured }: Surroundings): void {
  const { entry } = binding.booking;
  const { name, keys, spec: stored } = entry, current = configured(stored.name)?.spec;
  try {
    const nodes = binding.alive = (entry.boot === boot ? entry.nodes : []).flatMap((key) => {
      const found = host.tree.resolve(key.path);
      return isNode(found?.entry) && found.entry.stamp === key.stamp ? found as HostNode : [];
    });
    const granted = {
      name,
      keys,
      nodes,
      paths: responsesOf(entry).flatMap(({ paths }) => paths),
    };
    // A grant follows the config only as far as the config still offers its hardware.
    const follows = current !== undefined && current.source.kind === stored.source.kind &&
      current.policy.format === stored.policy.format;
    // An edit of `follow` is for the running containers, even if their hardware is away.
    const last = follows && current.follow !== stored.follow
      ? { ...stored, follow: current.follow }
      : stored;
    for (const spec of follows ? new Set([current, last]) : [stored]) {
      const finding = binding.finding = findFor(host, spec, granted);
      binding.spec = spec;
      if (finding.hardware && finding.selected) break;
    }
    const found = binding.finding.hardware?.paths.flatMap(({ nodes }) => nodes) ?? [];
    binding.covers = nodes.filter((node) =>
      mayCover(node) && !found.some(({ path }) => path === node.path)
    ).flatMap((node) => coveredBy(host, node));
  } catch (error) {
    const suspects = [...binding.holds, ...binding.suspects];
    binding.finding = {
      problem: `it cannot be read: ${messageOf(error)}`,
      suspects,
      unsure: true,
    };
  }
}

/** Whether a followed directory has a new node. That may be any device, so every other grant comes first. */
export function hasGrown({ spec, finding, alive }: Tracked): boolean {
  if (!spec.follow) return false;
  const known = new Set(alive.map(({ path }) => path));
  return (finding.hardware?.paths ?? []).some(({ target, nodes, shared }) =>
    !shared && nodes.some(({ path }) => path !== target && !known.has(path))
  );
}
