// Caches the kubelet's checkpoint, its file of which pod has which device IDs. It is consulted for
// every used device at every update, so it is read at most once for each time that it is written.

import type { FileSystem } from "../core/file_system.ts";
import { CHECKPOINT, readCheckpoint } from "../kube/checkpoint.ts";
import type { Checkpoint } from "./users.ts";

/** The checkpoint in one plugin directory. */
export class WatchedCheckpoint {
  readonly close: () => void;
  readonly #readAfresh: () => Checkpoint;
  #last: { readonly value: Checkpoint } | undefined;

  constructor(fs: FileSystem, pluginDirectory: string, onWrite: () => void) {
    this.#readAfresh = () => readCheckpoint(fs, pluginDirectory);
    this.close = fs.watch(pluginDirectory, (name) => {
      if (name !== undefined && name !== CHECKPOINT) return;
      this.forget();
      onWrite();
    });
  }

  read(): Checkpoint {
    return (this.#last ??= { value: this.#readAfresh() }).value;
  }

  /** Has the next `read` go to the disk, for when the event of a write may still be on its way. */
  forget(): void {
    this.#last = undefined;
  }
}
