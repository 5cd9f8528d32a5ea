import type { Clock } from "../core/clock.ts";
import { messageOf } from "../core/errors.ts";
import type { FileSystem } from "../core/file_system.ts";
import { bundleScanner } from "../kinds/bundle.ts";
import { groupsScanner } from "../kinds/groups.ts";
import { HostTree } from "../host/tree.ts";
import { mdevScanner } from "../kinds/mdev.ts";
import { pathScanner } from "../kinds/path.ts";
import type { Scan, Scanner } from "../kinds/kind.ts";
import type { ResourceSpec, Source } from "../model/spec.ts";
import { usbScanner } from "../kinds/usb.ts";
import { vfioScanner } from "../kinds/vfio.ts";

/** For what only a lost event could hide. */
const SLOW_POLL_MS = 30_000;
/** For what changes with no event: a driver's binding, or the mode that a CDI spec copies. */
const POLL_MS = 5000;

/** The host to scan. */
export interface HostOptions {
  readonly fs: FileSystem;
  /** Where the host's /dev and /sys are mounted. */
  readonly root: string;
  readonly clock: Clock;
}

/** One resource's latest scan, and the events and timer that make it stale. */
export class WatchedScan {
  readonly spec: ResourceSpec;
  scan: Scan = { hardware: [], misses: [] };
  failed = false;
  stale = true;
  readonly #scanner: Scanner;
  readonly #tree: HostTree;
  readonly #clock: Clock;
  readonly #onStale: (() => void) | undefined;
  #cancelPoll: (() => void) | undefined;
  #cancelRetry: (() => void) | undefined;

  /** With no `onStale`, it neither watches nor polls. */
  constructor(spec: ResourceSpec, { fs, root, clock }: HostOptions, onStale?: () => void) {
    this.spec = spec;
    this.#scanner = scannerFor(spec.source);
    this.#clock = clock;
    this.#onStale = onStale && (() => {
      this.stale = true;
      onStale();
    });
    this.#tree = new HostTree(fs, root, this.#onStale);
    if (onStale) this.#poll();
  }

  /** Makes the next scan rest on nothing that is remembered. */
  invalidate(): void {
    this.#tree.refresh(true);
    this.stale = true;
  }

  /** Scans. After a failure, what was found before stays claimed but is not offered. */
  async update(): Promise<void> {
    this.stale = false;
    try {
      this.scan = await this.#scanner({ tree: this.#tree, clock: this.#clock });
      this.failed = false;
      this.#tree.sweep();
    } catch (error) {
      this.failed = true;
      this.scan = {
        hardware: [],
        reserved: [...this.scan.hardware, ...this.scan.reserved ?? []],
        misses: [{ subject: this.spec.name, reason: `the scan failed: ${messageOf(error)}` }],
        againInMs: POLL_MS,
      };
    }
    this.#cancelRetry?.();
    const { againInMs } = this.scan;
    if (this.#onStale && againInMs) this.#cancelRetry = this.#clock.after(againInMs, this.#onStale);
  }

  close(): void {
    this.#cancelPoll?.();
    this.#cancelRetry?.();
    this.#tree.close();
  }

  #poll(): void {
    const { source, cdi } = this.spec;
    const sysfs = source.kind === "groups"
      ? source.groups.some(({ usb }) => usb.length > 0)
      : source.kind !== "path" && source.kind !== "bundle";
    const often = cdi !== undefined || source.kind === "vfio";
    this.#cancelPoll = this.#clock.after(often ? POLL_MS : SLOW_POLL_MS, () => {
      if (this.#tree.refresh(often) || sysfs) this.#onStale?.();
      this.#poll();
    });
  }
}

function scannerFor(source: Source): Scanner {
  switch (source.kind) {
    case "path":
      return pathScanner(source);
    case "bundle":
      return bundleScanner(source);
    case "usb":
      return usbScanner(source);
    case "vfio":
      return vfioScanner(source);
    case "mdev":
      return mdevScanner(source);
    case "groups":
      return groupsScanner(source);
  }
}
