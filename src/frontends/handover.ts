// Settles which of two running instances serves a resource or a DRA driver.
//
// Say that a pod still holds a resource of installation A, and A is down. Installation B shares the
// ledger, so it serves that resource as a *leftover*, to keep the pod's containers restarting. When
// A is back it finds the socket taken and stands by, and B has to be told to let go. So A leaves a
// mark, which is a link at nodeplug/wanted/KEY below the plugin directory. KEY is the `safeName` of
// the resource or the driver.

import type { Clock } from "../core/clock.ts";
import { attempt } from "../core/errors.ts";
import type { FileSystem } from "../core/file_system.ts";
import { safeName } from "../core/ids.ts";
import { join } from "../core/paths.ts";
import { stateDirectory } from "../core/state_files.ts";

/** How long an instance that has given way keeps off the socket, so that the other can take it. */
export const GIVE_WAY_MS = 1000;
/** How soon to try again if the mark cannot be made, as on a full disk. */
const RETRY_MS = 5000;

/** Where this instance stands with a resource or a driver. */
interface Standing {
  readonly isOwner: boolean;
  readonly isStandingBy: boolean;
  /** Whether it has a reason of its own to serve it, and not only pods that hold it. */
  readonly isWanted: boolean;
}

/**
 * One instance's side of a handover. The instance that wants the resource leaves a mark on disk,
 * and the one that has it only as a leftover watches for that mark. `negotiate` must be called at
 * each change of standing, and replaces what the last call began.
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

  /**
   * Leaves the mark if this instance wants the resource and stands by. Calls `giveWay` if it should
   * let go.
   */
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
