import { loadConfig } from "../config/load.ts";
import { messageOf } from "../core/errors.ts";
import { memo } from "../core/memo.ts";
import { concat } from "../core/values.ts";
import { place } from "../delivery/container_view.ts";
import type { Host } from "../host/host.ts";
import { Overlaps } from "../inventory/overlaps.ts";
import { Scanner } from "../inventory/scanner.ts";
import type { Hardware, Miss } from "../model/hardware.ts";
import { shareIds } from "../model/ids.ts";
import type { ResourceSpec } from "../model/spec.ts";
import type { DiscoveredDevice, ResourceConfig } from "./types.ts";

/** Keys that need the daemon's files or its other resources. */
const DAEMON_ONLY = ["cdi", "owner", "mode", "onNodes", "sharing", "follow", "dra", "evictAfter"];

/** The config needs a name for the resource. No message shows it. */
const NAME = "nodeplug.local/watched";

/**
 * Reads one resource as the daemon's config does.
 *
 * @throws {TypeError} With every problem that it has.
 */
export function specOf(resource: ResourceConfig): ResourceSpec {
  try {
    const key = DAEMON_ONLY.find((key) => key in resource);
    if (key) throw new Error(`${key} is only for the daemon`);
    // A number has lost how it was written: 0x0403 would be read as the ID 1027.
    const text = JSON.stringify(
      { resources: { [NAME]: resource } },
      (key, value) => {
        if (typeof value !== "number" || key === "count") return value;
        throw new Error(
          `write ${value} as text, since a number does not show whether it was in hex`,
        );
      },
    );
    return loadConfig({ file: { name: "", text }, env: {} }).resources[0] as ResourceSpec;
  } catch (cause) {
    const problems = messageOf(cause).replace(/^:\d+:\d+: /gm, "").replaceAll(`${NAME}: `, "");
    throw new TypeError(`Cannot watch the resource: ${problems.replaceAll("\n", ". ")}`, { cause });
  }
}

/** One resource's devices, found by the daemon's own scan and rescanned only when it has turned stale. */
export class WatchedResource {
  misses: readonly Miss[] = [];
  readonly #scanner: Scanner;
  readonly #overlaps = new Overlaps();
  #devices: readonly DiscoveredDevice[] = [];

  constructor(spec: ResourceSpec, host: Host, onStale: () => void) {
    const usage = { hardware: 0, ids: 0, lingering: 0 };
    this.#scanner = new Scanner(spec, { host, overlaps: this.#overlaps, usage }, onStale);
  }

  /** Whether its last scan threw, so that no event may tell when the next could work. */
  get failed(): boolean {
    return this.#scanner.state === "failed";
  }

  /** @throws If the host cannot be read, since an empty list would say that there are none. */
  devices(): readonly DiscoveredDevice[] {
    const scanner = this.#scanner, overlaps = this.#overlaps;
    if (!scanner.reader.stale && !this.failed) return this.#devices;
    scanner.rescan();
    overlaps.resolve();
    const { spec, scan } = scanner, lost: Miss[] = [];
    if (this.failed) throw new Error(scan.misses[0]?.reason.replace("the scan failed: ", ""));
    const hardware = scan.hardware.filter((one) => {
      const reason = overlaps.whyLost(one);
      return !reason || !lost.push({ subject: one.name, reason });
    });
    this.misses = [...scan.misses, ...lost]
      .map((miss) => miss.subject === NAME ? { ...miss, subject: "the resource" } : miss);
    const topology = hardware.every(({ numa }) => numa !== undefined);
    const describe = memo(
      scanner,
      (one: Hardware, topology: boolean) => devicesOf(spec, one, topology),
    );
    return this.#devices = concat(hardware.map((one) => describe(one, topology)));
  }

  close(): void {
    this.#scanner.clear();
  }
}

function devicesOf(spec: ResourceSpec, hardware: Hardware, topology: boolean): DiscoveredDevice[] {
  const { problem, numa, paths: [first], traits = { path: first?.path } } = hardware;
  const device = {
    healthy: !problem,
    ...problem && { reason: problem },
    numa: topology && numa !== undefined ? [numa] : [],
    nodes: place([hardware]).map(({ path: { path, permissions }, containerPath }) => (
      { path, containerPath, permissions }
    )),
    mounts: spec.mounts ?? [],
    env: spec.env ?? {},
    attributes: Object.fromEntries(
      Object.entries(traits).filter((entry): entry is [string, string] => !!entry[1]),
    ),
  };
  return Array.from(shareIds(spec, hardware), (id) => ({ id, ...device }));
}
