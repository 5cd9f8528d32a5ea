// Makes and removes device files in a container's own /dev.
//
// The container can change its /dev at any moment. So no path through it is ever resolved: each
// entry is opened by its name in its directory, and is used only if it is no link and is on the
// same mount.
//
// Even on its own tmpfs a container can make a call wait for ever, for instance by listing a
// directory into memory that is mapped from a FUSE file, which leaves the directory locked. So
// every call that touches it is made off the main thread, one at a time.

import type { Stats } from "node:fs";
import { chmod, chown, mkdir, opendir, rename, stat, unlink } from "node:fs/promises";
import { codeOf, messageOf, quote } from "../../core/errors.ts";
import { packDevice } from "../../core/host_node.ts";
import { basename, dirname, normalize, segments } from "../../core/paths.ts";
import type { Node, SetNodesOptions } from "../kernel.ts";
import { Handle } from "./handle.ts";
import { mknodat } from "./syscalls.ts";

const TEMPORARY = ".nodeplug";
const IN_THE_WAY = "a link, a file or a mount is in its way";
/**
 * How much of a container's /dev is searched for stale device files. It has about 20 entries at its
 * start.
 */
const SEARCH = { depth: 4, entries: 2000 } as const;

/** What every step of one change needs. */
interface Job extends SetNodesOptions {
  /** Takes note of a path that could not be changed. The work goes on with the next. */
  readonly onFailure: (path: string, error: unknown) => void;
}

/** Does the work of `Kernel.setNodes`, in a /dev that `openDev` has vouched for. */
export async function setNodes(
  dev: Handle,
  nodes: readonly Node[],
  options: SetNodesOptions,
): Promise<void> {
  let firstFailure: string | undefined;
  const onFailure = (path: string, error: unknown): void => {
    firstFailure ??= `${quote(path)} cannot be changed: ${codeOf(error) ?? messageOf(error)}`;
  };
  const job = { ...options, onFailure };
  await makeNodes(dev, nodes, job);
  await removeStale(dev, job).catch((error) => onFailure("/dev", error));
  if (firstFailure) throw new Error(firstFailure);
}

async function makeNodes(dev: Handle, nodes: readonly Node[], job: Job): Promise<void> {
  const { onFailure } = job;
  const isInside = ({ path }: Node): boolean =>
    path.startsWith("/dev/") && normalize(path) === path;
  for (const node of nodes) if (!isInside(node)) onFailure(node.path, "it is outside /dev");
  const inside = nodes.filter(isInside);

  for (const parent of new Set(inside.map(({ path }) => dirname(path)))) {
    const here = inside.filter(({ path }) => dirname(path) === parent);
    try {
      throwIfCalledOff(job);
      await using directory = await makeDirectories(dev, segments(parent).slice(1));
      for (const node of here) {
        await replace(directory, node, job)
          .catch((error) => onFailure(node.path, error));
      }
    } catch (error) {
      for (const { path } of here) onFailure(path, error);
    }
  }
}

async function removeStale(dev: Handle, job: Job): Promise<void> {
  const { isStale, onFailure } = job;
  let entriesLeft = SEARCH.entries;
  const sweep = async (directory: Handle, path: string): Promise<void> => {
    for await (const entry of await opendir(directory.path)) {
      if (entriesLeft-- <= 0) return;
      throwIfCalledOff(job);
      const here = `${path}/${entry.name}`;
      if (entry.isDirectory() && segments(here).length <= SEARCH.depth) {
        // What cannot be entered, such as the mount at /dev/pts, has none of nodeplug's device
        // files.
        await using child = await enter(directory, entry.name).catch(() => undefined);
        if (child) await sweep(child, here).catch(ignoreIfPrivate);
      } else if ((entry.isCharacterDevice() || entry.isBlockDevice()) && isStale(here)) {
        await remove(directory, entry.name).catch((error) => onFailure(here, error));
      }
    }
  };
  await sweep(dev, "/dev");
}

/**
 * nodeplug may not list a directory that the container keeps to one of its users, nor write there.
 */
function ignoreIfPrivate(error: unknown): void {
  if (codeOf(error) !== "EACCES") throw error;
}

function throwIfCalledOff({ mayGoOn }: Job): void {
  if (!mayGoOn()) throw new Error("the change was called off");
}

/**
 * Replaces a device file in one step, so that a program never finds the path missing or half made.
 */
async function replace(directory: Handle, node: Node, job: Job): Promise<void> {
  const name = basename(node.path);
  await using old = await entryOf(directory, name);
  if (old && !node.isRenewed && isSameDevice(await stat(old.path), node)) return;

  throwIfCalledOff(job);
  await remove(directory, TEMPORARY);
  await mknodat(directory.fd, TEMPORARY, node);
  try {
    // The container may have put something else under that name by now.
    await using made = await entryOf(directory, TEMPORARY);
    if (!made || !isSameDevice(await stat(made.path), node)) throw new Error(IN_THE_WAY);
    // The mode comes first, since nodeplug may change it only while the device file is root's.
    await chmod(made.path, node.mode);
    await chown(made.path, node.uid, node.gid);
    throwIfCalledOff(job);
    await rename(directory.at(TEMPORARY), directory.at(name));
  } catch (error) {
    await remove(directory, TEMPORARY);
    throw error;
  }
}

async function remove(directory: Handle, name: string): Promise<void> {
  await using entry = await entryOf(directory, name);
  if (entry) await unlink(directory.at(name));
}

/** The directory that some names lead to, one below the other. Any that is missing is made. */
async function makeDirectories(start: Handle, [name, ...rest]: readonly string[]): Promise<Handle> {
  if (name === undefined) return await Handle.open(start.path);
  await using child = await enter(start, name) ?? await makeDirectory(start, name);
  return await makeDirectories(child, rest);
}

async function makeDirectory(directory: Handle, name: string): Promise<Handle> {
  await mkdir(directory.at(name));
  await using made = await enter(directory, name);
  if (made === undefined) throw new Error(IN_THE_WAY);
  // mkdir() went by nodeplug's umask, which is nothing to the container.
  await chmod(made.path, 0o755);
  return made.keep();
}

/**
 * A subdirectory, or undefined if nothing has that name.
 *
 * @throws If something else has it.
 */
async function enter(directory: Handle, name: string): Promise<Handle | undefined> {
  await using entry = await entryOf(directory, name);
  if (entry === undefined) return undefined;
  if (!(await stat(entry.path)).isDirectory()) throw new Error(IN_THE_WAY);
  return entry.keep();
}

/**
 * An entry of a directory, or undefined if there is none. It is on the same tmpfs, so it is safe to
 * stat() through its handle. If it is a link, that describes the link itself.
 *
 * @throws If something is mounted on it. Renaming over it or unlinking it would undo that mount.
 */
async function entryOf(directory: Handle, name: string): Promise<Handle | undefined> {
  try {
    await using entry = await directory.child(name);
    if (entry.mountId() !== directory.mountId()) throw new Error(IN_THE_WAY);
    return entry.keep();
  } catch (error) {
    if (codeOf(error) === "ENOENT") return undefined;
    throw error;
  }
}

function isSameDevice(stats: Stats, node: Node): boolean {
  const isSameType = node.type === "char" ? stats.isCharacterDevice() : stats.isBlockDevice();
  return isSameType && stats.rdev === packDevice(node);
}
