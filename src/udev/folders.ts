// Keeps the folders that containers have their /run/udev and udev's links mounted from. A folder
// changes as soon as its devices do, so it is true for a running container and for the next start
// alike.

import type { Clock } from "../core/clock.ts";
import { attempt, Code, messageOf, RpcError } from "../core/errors.ts";
import type { FileSystem } from "../core/file_system.ts";
import type { Logger } from "../core/logger.ts";
import { join } from "../core/paths.ts";
import { Timers } from "../core/timers.ts";
import { equal } from "../core/values.ts";
import { Layout, type Places } from "../delivery/layout.ts";
import { CDI_VIEW, pluginFolder } from "../delivery/udev.ts";
import { readCheckpoint } from "../kube/checkpoint.ts";
import { type Binding, boundId, changedBindings } from "../model/binding.ts";
import { pluginIds } from "../model/held.ts";
import { holderKey } from "../model/holder.ts";
import { hasUdev } from "../model/udev.ts";
import { contentsFor } from "./contents.ts";
import { writeFolder } from "./folder.ts";
import { type Folder, foldersOf, type Held } from "./sharing.ts";

/**
 * How long a damaged folder may stay so, and one that no pod needs. The host itself is polled at
 * the same interval.
 */
const POLL_MS = 30_000;

interface UdevFoldersOptions extends Places {
  readonly fs: FileSystem;
  readonly clock: Clock;
  readonly logger: Logger;
  /** The resources that this instance serves. It touches no other's folders. */
  readonly owned: () => readonly string[];
}

/**
 * The folders of all resources. It must be told of every change to the bindings, through `update`.
 * Only `starting` throws: any other failure is logged, and tried again at the next poll.
 */
export class UdevFolders {
  readonly #options: UdevFoldersOptions;
  readonly #timers: Timers;
  /**
   * The IDs of the containers that have had a start check, for when the checkpoint cannot be read.
   */
  readonly #started = new Map<string, Held>();
  /** Why each folder could not be written at the last try, by its path. */
  readonly #failures = new Map<string, string>();
  #bindings: readonly Binding[] = [];

  constructor(options: UdevFoldersOptions) {
    this.#options = options;
    this.#timers = new Timers(options.clock);
    this.#pollLater();
  }

  /** Takes the latest bindings, and rewrites the folders that have any of the changed hardware. */
  update(bindings: readonly Binding[]): void {
    const before = new Map(this.#bindings.map((binding) => [binding.key, binding]));
    const changed = changedBindings(this.#bindings, bindings).filter((binding) =>
      hasUdev(binding.entry) && !givesTheSame(before.get(binding.key), binding)
    );
    this.#bindings = bindings;
    if (changed.length === 0) return;
    // No folder names a grant that has ended, so any of them may have had its devices.
    const isAnyEnded = changed.some(({ entry }) => entry.ended);
    const keys = new Set(changed.map(({ key }) => key));
    this.#write(({ parts }) =>
      isAnyEnded || parts.flat().some(({ binding }) => keys.has(binding.key))
    );
  }

  /**
   * Makes sure of the folder of a container that is about to start.
   *
   * @throws {RpcError} If it cannot be put right.
   */
  starting(resource: string, ids: readonly string[]): void {
    if (!ids.some((id) => boundId(this.#bindings, resource, id)?.response.udev)) return;
    const name = pluginFolder(ids);
    for (const id of ids) {
      const held = { resource, id, podUid: `${resource} ${name}`, container: "" };
      this.#started.set(holderKey(held), held);
    }
    // Only its own pod bears on its folder. Working out those of a hundred others takes
    // milliseconds.
    const all = this.#held();
    const own = all.filter((held) => held.resource === resource && ids.includes(held.id));
    const pods = new Set(own.map(({ podUid }) => podUid));
    this.#write(
      (folder) => folder.resource === resource && folder.name === name,
      all.filter(({ podUid }) => pods.has(podUid)),
    );
    const failure = this.#failures.get(this.#pathOf({ resource, name }));
    if (failure === undefined) return;
    const message =
      `Its udev data cannot be written: ${failure}. The container starts once it can be`;
    throw new RpcError(Code.FailedPrecondition, message);
  }

  /** Puts right all the folders of a resource, which this instance has just begun to serve. */
  repair(resource: string): void {
    this.#write((folder) => folder.resource === resource);
  }

  close(): void {
    this.#timers.close();
  }

  /**
   * Writes the folders that `isDue` picks, and returns all that are in use.
   *
   * @param held The IDs of the pods to go by, if not of all.
   */
  #write(isDue: (folder: Folder) => boolean, held?: readonly Held[]): Folder[] {
    const { fs, logger, owned } = this.#options;
    if (!this.#bindings.some(({ entry }) => hasUdev(entry))) return [];
    const folders = foldersOf(this.#bindings, held ?? this.#held());
    const resources = owned();
    for (const folder of folders.filter((one) => resources.includes(one.resource) && isDue(one))) {
      const path = this.#pathOf(folder);
      try {
        const hasCdiView = fs.entry(path + CDI_VIEW) !== undefined;
        writeFolder(fs, path, contentsFor(folder.parts, { hasCdiView }));
        this.#failures.delete(path);
      } catch (error) {
        const reason = messageOf(error);
        if (this.#failures.get(path) !== reason) {
          logger.error("Cannot keep a pod's udev data", { resource: folder.resource, reason });
        }
        this.#failures.set(path, reason);
      }
    }
    return folders;
  }

  #held(): Held[] {
    const { fs, pluginDirectory } = this.#options;
    const checkpoint = readCheckpoint(fs, pluginDirectory) ?? [];
    for (const allocation of checkpoint) this.#started.delete(holderKey(allocation));
    return [...checkpoint, ...this.#started.values()];
  }

  #pollLater(): void {
    this.#timers.set("poll", POLL_MS, () => {
      for (const [key, { resource, id }] of this.#started) {
        if (!boundId(this.#bindings, resource, id)) this.#started.delete(key);
      }
      const inUse = new Set(this.#write(() => true).map((folder) => this.#pathOf(folder)));
      for (const resource of this.#options.owned()) {
        attempt(() => this.#removeUnused(resource, inUse));
      }
      this.#pollLater();
    });
  }

  /**
   * A folder stays for as long as the ledger has its ID, whatever the checkpoint says. A container
   * that is running would never see a folder that was removed and made again.
   */
  #removeUnused(resource: string, inUse: ReadonlySet<string>): void {
    const { fs } = this.#options;
    const { udevFolders } = Layout.of(resource, this.#options);
    const unused = fs.list(udevFolders).filter((name) => !inUse.has(join(udevFolders, name)));
    if (unused.length === 0) return;
    const ids = this.#bindings.filter(({ entry }) => entry.spec.name === resource).flatMap(
      pluginIds,
    );
    const kept = new Set(ids.map((id) => pluginFolder([id])));
    for (const name of unused.filter((name) => !kept.has(name))) {
      fs.remove(join(udevFolders, name));
      this.#failures.delete(join(udevFolders, name));
    }
  }

  #pathOf({ resource, name }: Pick<Folder, "resource" | "name">): string {
    return join(Layout.of(resource, this.#options).udevFolders, name);
  }
}

/** Most changes of a binding, such as a new holder, make no difference to a folder. */
function givesTheSame(before: Binding | undefined, { entry, present }: Binding): boolean {
  return before !== undefined && !entry.ended && equal(before.present, present) &&
    equal(before.entry.responses, entry.responses) && equal(before.entry.claims, entry.claims);
}
