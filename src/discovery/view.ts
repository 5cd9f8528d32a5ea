// The `HostView` that an author's scan is given. It notes all that the scan reads, so that the scan
// runs again only when one of those things has changed.

import { attempt, quote } from "../core/errors.ts";
import { isNode, type NodeEntry } from "../core/file_system.ts";
import { normalize } from "../core/paths.ts";
import { Directory } from "../host/directory.ts";
import { expand } from "../host/glob.ts";
import type { Host } from "../host/host.ts";
import { Reader, type Source } from "../host/readers.ts";
import type { Miss } from "../model/hardware.ts";
import { specOf, WatchedResource } from "./resource.ts";
import type { HostView, ResourceConfig } from "./types.ts";

/** Runs an author's scans over the host, and knows when one would give another result. */
export class Scans {
  readonly #host: Host;
  readonly #reader: Reader;
  /** The text of each file that the last scan read. No event tells when that changes. */
  #texts = new Map<string, string | undefined>();
  #resources = new Map<string, WatchedResource>();
  /** Whether `suspect` is being called for each device file that comes or goes. */
  #following = false;
  /** Whether something may have changed with no event, so that `isStale` must read it again. */
  #suspect = false;
  readonly #onStale: () => void;

  constructor(host: Host, onStale: () => void) {
    this.#host = host;
    this.#onStale = onStale;
    this.#reader = new Reader(onStale);
  }

  /** Whether {@linkcode isStale} has anything to look at. */
  get pending(): boolean {
    return this.#reader.stale || this.#suspect || this.#host.stale;
  }

  /** Whether the last scan read anything that can change with no event. */
  get needsPolling(): boolean {
    return this.#texts.size + this.#silent().length > 0 ||
      [...this.#resources.values()].some(({ failed }) => failed);
  }

  get misses(): Miss[] {
    return [...this.#resources.values()].flatMap(({ misses }) => misses);
  }

  /**
   * Says that sysfs may have changed. The next {@linkcode isStale} reads again what the last scan
   * read there, to find out.
   */
  readonly suspect = (): void => {
    this.#suspect = true;
    this.#onStale();
  };

  /** Has the scan run again, whatever it read. */
  wake(): void {
    this.#reader.wake();
  }

  /** Takes in the host's events, and says whether anything that the last scan read has changed. */
  isStale(): boolean {
    this.#host.refresh();
    if (this.#suspect) {
      this.#suspect = false;
      for (const source of this.#silent()) source.recheck(this.#reader);
      this.#host.refresh();
      const differs = [...this.#texts].some(([path, text]) => this.#text(path) !== text);
      if (differs || [...this.#resources.values()].some(({ failed }) => failed)) this.wake();
    }
    return this.#reader.stale;
  }

  run<T>(scan: (host: HostView) => T): T {
    const unused = this.#resources;
    this.#texts = new Map();
    this.#resources = new Map();
    let isOver = false;
    const checked = <A, R>(work: (argument: A) => R) => (argument: A): R => {
      if (isOver) throw new TypeError("Cannot read the host after the scan has returned");
      return work(argument);
    };
    const atPath = <R>(work: (path: string) => R) =>
      checked((path: string): R => {
        if (!path.startsWith("/")) {
          throw new TypeError(`Cannot read ${quote(path)}: it is not absolute`);
        }
        this.#follow();
        return work(path);
      });
    const { tree, sys, devices } = this.#host;
    const node = (path: string): NodeEntry | undefined => {
      const { entry } = tree.resolve(path) ?? {};
      return isNode(entry) ? entry : undefined;
    };
    const view: HostView = {
      devices: checked((resource) => this.#resource(resource, unused).devices()),
      glob: atPath((glob) => expand(tree, normalize(glob)).flatMap((m) => m.found ? m.path : [])),
      read: atPath((path) => this.#texts.set(path, this.#text(path)).get(path)),
      resolve: atPath((path) => tree.resolve(path)?.path),
      node: atPath(node),
      nodesBelow: atPath((path) => {
        const directory = tree.resolve(path), device = directory && devices.get(directory.path);
        const isWhole = device?.settled && device.nodes.every(({ node }) => node);
        return isWhole ? device.nodes.map(({ path }) => path) : [];
      }),
      numa: atPath((path) => {
        const entry = node(path),
          directory = entry ? sys.deviceOf(entry) : tree.resolve(path)?.path;
        const numa = directory === undefined ? undefined : sys.numa(directory);
        return numa === undefined ? [] : [numa];
      }),
    };
    try {
      return this.#host.track(this.#reader, () => scan(view));
    } finally {
      isOver = true;
      for (const [key, resource] of unused) if (!this.#resources.has(key)) resource.close();
    }
  }

  #resource(
    resource: ResourceConfig,
    known: ReadonlyMap<string, WatchedResource>,
  ): WatchedResource {
    const key = JSON.stringify(resource);
    const watched = this.#resources.get(key) ?? known.get(key) ??
      new WatchedResource(specOf(resource), this.#host, () => this.wake());
    this.#resources.set(key, watched);
    return watched;
  }

  /** The parts of the host that the last scan read, and that can change with no event. */
  #silent(): Pick<Source<never>, "recheck">[] {
    return [...this.#reader.sources].filter((source) =>
      !(source instanceof Directory && source.hasEvents)
    );
  }

  #text(path: string): string | undefined {
    return attempt(() => this.#host.tree.read(path))?.trim();
  }

  /**
   * Begins to watch for device files that come or go, which is the only sign that sysfs has
   * changed.
   */
  #follow(): void {
    if (this.#following) return;
    this.#following = true;
    this.#host.devices.onNode(this.suspect);
  }
}
