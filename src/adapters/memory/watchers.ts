import { basename, dirname, normalize } from "../../core/paths.ts";
import type { DirectoryListener } from "../../core/transport.ts";

/** The watches on an in-memory tree. */
export class Watchers {
  readonly #watches = new Set<{ directory: string; listener: DirectoryListener }>();

  get size(): number {
    return this.#watches.size;
  }

  add(directory: string, listener: DirectoryListener): () => void {
    const watch = { directory: normalize(directory), listener };
    this.#watches.add(watch);
    return () => this.#watches.delete(watch);
  }

  /** Reports that `path` came or went. As with a kernel, the news arrives after the fact. */
  changed(path: string): void {
    const parent = dirname(path);
    for (const watch of this.#watches) {
      const direct = watch.directory === parent;
      if (!direct && !`${watch.directory}/`.startsWith(`${path}/`)) continue;
      queueMicrotask(() => {
        if (this.#watches.has(watch)) watch.listener(direct ? basename(path) : undefined);
      });
    }
  }
}
