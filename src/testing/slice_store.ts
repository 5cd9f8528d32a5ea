// The ResourceSlices of the API server in memory, with their history, so that they can be watched.

import { Changes } from "../core/changes.ts";
import type { Clock } from "../core/clock.ts";
import { byteLength } from "../core/names.ts";

/** A device in a slice. */
export interface SliceDevice {
  readonly name: string;
  readonly attributes: Readonly<
    Record<string, { readonly string?: string; readonly int?: number }>
  >;
}

/** The part of a ResourceSlice that a scheduler reads. */
export interface Slice {
  readonly metadata: { readonly name: string; readonly uid?: string; readonly generation?: number };
  readonly spec: {
    readonly driver: string;
    readonly nodeName: string;
    readonly pool: {
      readonly name: string;
      readonly generation: number;
      readonly resourceSliceCount: number;
    };
    readonly devices: readonly SliceDevice[];
  };
}

/** A device that a scheduler could give out. */
export interface PoolDevice extends SliceDevice {
  readonly driver: string;
  readonly pool: string;
}

/** One line of a watch, and the driver whose watches get it. */
interface Change {
  readonly line: string;
  readonly driver: string | undefined;
}

/** Whether the API server's validation would take a slice. */
export function isValidSlice({ spec: { devices } }: Slice): boolean {
  return devices.length <= 128 &&
    new Set(devices.map(({ name }) => name)).size === devices.length &&
    devices.every(({ name, attributes }) =>
      /^[a-z\d]([a-z\d-]{0,61}[a-z\d])?$/.test(name) &&
      Object.values(attributes).every(({ string = "" }) => byteLength(string) <= 64)
    );
}

/** The slices, by their names. Each change gets the next resource version. */
export class SliceStore {
  readonly byName = new Map<string, Slice>();
  readonly #clock: Clock;
  readonly #history: Change[] = [];
  readonly #changes = new Changes();
  #made = 0;
  /** Counts the calls of `hangUp`. A watch ends when this changes. */
  #run = 0;
  /** The oldest version that a watch can start from. */
  #oldest = 0;

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  get version(): number {
    return this.#history.length;
  }

  /**
   * The devices that a scheduler would see: those of each pool's newest generation, if it is whole.
   */
  devices(): PoolDevice[] {
    const specs = [...this.byName.values()].map(({ spec }) => spec);
    return specs.flatMap(({ driver, pool, devices }) => {
      const others = specs.filter((spec) => spec.driver === driver && spec.pool.name === pool.name);
      const newest = others.filter((spec) => spec.pool.generation >= pool.generation);
      const isWhole = newest.length === pool.resourceSliceCount &&
        newest.every((spec) => spec.pool.generation === pool.generation);
      return isWhole ? devices.map((device) => ({ ...device, driver, pool: pool.name })) : [];
    });
  }

  /** Makes or replaces a slice, and returns it as it is stored. */
  put(slice: Slice): Slice {
    const { name } = slice.metadata;
    const { uid = `uid-${++this.#made}`, generation = 0 } = this.byName.get(name)?.metadata ?? {};
    const stored = { ...slice, metadata: { ...slice.metadata, uid, generation: generation + 1 } };
    this.byName.set(name, stored);
    this.record(generation ? "MODIFIED" : "ADDED", stored);
    return stored;
  }

  /** Deletes some slices, or all. */
  delete(names: readonly string[] = [...this.byName.keys()]): void {
    for (const name of names) {
      this.record("DELETED", this.byName.get(name));
      this.byName.delete(name);
    }
  }

  /**
   * Adds a change to the history. With no slice it is another node's, which only moves the version
   * on.
   */
  record(type: "ADDED" | "MODIFIED" | "DELETED", slice?: Slice): void {
    const metadata = { ...slice?.metadata, resourceVersion: `${this.version + 1}` };
    const line = `${JSON.stringify({ type, object: { metadata } })}\n`;
    this.#history.push({ line, driver: slice?.spec.driver });
    this.#changes.notify();
  }

  /** Forgets all but the last `kept` changes, so that no watch can start from before them. */
  compact(kept: number): void {
    this.#oldest = Math.max(this.#oldest, this.version - kept);
  }

  /** Ends every watch. */
  hangUp(): void {
    this.#run++;
    this.#changes.notify();
  }

  /** The body of a watch of one driver's slices. */
  async *watch(query: URLSearchParams, signal: AbortSignal): AsyncGenerator<string> {
    const driver = /spec\.driver=([^,]*)/.exec(query.get("fieldSelector") ?? "")?.[1];
    const first = Number(query.get("resourceVersion")), run = this.#run;
    if (first < this.#oldest) return yield '{"type":"ERROR","object":{"code":410}}\n';
    let next = first, isOver = false;
    const end = (): void => {
      isOver = true;
      this.#changes.notify();
    };
    const seconds = query.get("timeoutSeconds");
    const cancel = seconds === null ? undefined : this.#clock.after(Number(seconds) * 1000, end);
    try {
      while (true) {
        await this.#changes.until(() => next < this.version || run !== this.#run || isOver, signal);
        if (run !== this.#run) return;
        if (isOver) break;
        const change = this.#history[next++] as Change;
        // A real server's line can arrive in several pieces, so each is cut in two to test the
        // reader.
        if (change.driver === driver) yield* [change.line.slice(0, 9), change.line.slice(9)];
      }
    } finally {
      cancel?.();
    }
    if (!query.has("allowWatchBookmarks") || next === first) return;
    const object = { metadata: { resourceVersion: `${next}` } };
    yield `${JSON.stringify({ type: "BOOKMARK", object })}\n`;
  }
}
