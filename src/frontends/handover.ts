import type { Clock } from "../core/clock.ts";
import { attempt } from "../core/errors.ts";
import type { FileSystem } from "../core/file_system.ts";
import { safeName } from "../core/ids.ts";
import { join } from "../core/paths.ts";
import { stateDirectory } from "../core/state_files.ts";

/** How long a leftover stays away, for the instance that has it in its config to take it. */
export const GIVE_WAY_MS = 1000;
const RETRY_MS = 5000;

/** Where this instance stands with a resource or a driver. */
export interface Standing {
  readonly isOwner: boolean;
  readonly isStandingBy: boolean;
  /** Whether it has a reason of its own to serve it, and not only pods that hold it. */
  readonly isWanted: boolean;
}

/**
 * Any instance serves a resource that pods still hold, even if its own config lacks it. It must give
 * way to one whose config has it, which says so with a mark on disk while it stands by.
 */
export class Handover {
  readonly #fs: FileSystem;
  readonly #directory: string;
  readonly #key: string;
  readonly #clock: Clock;
  #stop: (() => void) | undefined;

  constructor(
    resource: string,
    { fs, pluginDirectory, clock }: { fs: FileSystem; pluginDirectory: string; clock: Clock },
  ) {
    this.#fs = fs;
    this.#directory = join(stateDirectory(pluginDirectory), "wanted");
    this.#key = safeName(resource);
    this.#clock = clock;
  }

  /** Asks for what is wanted while on standby, and calls `giveWay` when asked for what is not. */
  negotiate({ isOwner, isStandingBy, isWanted }: Standing, giveWay: () => void): void {
    this.stop();
    if (isOwner && isWanted) this.#clear();
    else if (isOwner) {
      const look = (): void => void (this.#clear() && giveWay());
      this.#stop = this.#watch(look);
      look();
    } else if (isWanted && isStandingBy) this.#stop = this.#ask();
  }

  /** Stops asking and watching. A mark that was made stays. */
  stop(): void {
    this.#stop?.();
  }

  /** Asks for the resource, until the mark can be made. Returns how to stop trying. */
  #ask(): () => void {
    let cancel: (() => void) | undefined;
    const mark = (): void => {
      try {
        this.#fs.link(join(this.#directory, this.#key), "standby");
      } catch {
        cancel = this.#clock.after(RETRY_MS, mark);
      }
    };
    mark();
    return () => cancel?.();
  }

  /** Removes the mark. Returns whether there was one. */
  #clear(): boolean {
    const path = join(this.#directory, this.#key);
    return attempt(() => this.#fs.entry(path) !== undefined && (this.#fs.remove(path), true)) ??
      false;
  }

  /** Reports that the mark may have been made. Returns how to stop. */
  #watch(listener: () => void): () => void {
    return this.#fs.watch(
      this.#directory,
      (name) => (name ?? this.#key) === this.#key && listener(),
    );
  }
}
