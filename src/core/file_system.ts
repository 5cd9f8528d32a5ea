// The interface through which nodeplug reads /dev and /sys and keeps its own files, so that a test
// can put a host in memory behind it.

import { quote } from "./errors.ts";
import type { DirectoryListener } from "./transport.ts";

/** A device file: a character or block device. */
export interface NodeEntry {
  /** Which of the two it is. */
  readonly type: "char" | "block";
  /** The number of its driver. */
  readonly major: number;
  /** Its number within that driver. */
  readonly minor: number;
  /** Permission bits only. */
  readonly mode: number;
  /** Its owner. */
  readonly uid: number;
  /** Its group. */
  readonly gid: number;
  /**
   * A value that differs once the file has been made anew, as after a replug, even if it has the
   * same major and minor numbers.
   */
  readonly stamp: number;
}

/** What is at a path. */
export type Entry =
  | NodeEntry
  | { readonly type: "symlink"; readonly target: string }
  | { readonly type: "dir" | "file" | "other" };

/** Throws the error of {@linkcode FileReader.read} if a file's size is past the limit. */
export function assertSize(path: string, bytes: number, maxBytes = Infinity): void {
  if (bytes > maxBytes) throw new RangeError(`${quote(path)} has more than ${maxBytes} bytes`);
}

/** Whether `entry` is a device file. */
export function isNode(entry: Entry | undefined): entry is NodeEntry {
  return entry?.type === "char" || entry?.type === "block";
}

/**
 * A way to read /dev and /sys. Every path is absolute. Calls are synchronous, since the kernel
 * answers them from memory in less time than a hand-over to a thread takes.
 */
export interface FileReader {
  /** What is at `path`, not following a last link. Undefined if nothing is. */
  entry(path: string): Entry | undefined;
  /**
   * The inode number of what is at `path`. Sysfs gives a new one to each directory that it makes,
   * so this tells a device from the one that had its path before.
   */
  inode?(path: string): number | undefined;
  /** The names in a directory, in no order, or only its subdirectories. None if it is missing. */
  list(directory: string, only?: "dir"): string[];
  /**
   * The text of a regular file, or undefined if it is missing. It opens nothing else.
   *
   * @throws If the file has more than `maxBytes`. None of it is read then.
   */
  read(path: string, options?: { readonly maxBytes?: number }): string | undefined;
  /**
   * Like `read`, for an attribute that can wait on its device. It has no deadline, and may never
   * settle or may reject at once with EAGAIN. A stuck read holds one of a limited number of
   * threads, so keep at most one in flight for each device.
   */
  readSlow(path: string): Promise<string | undefined>;
  /**
   * Reports entries coming and going in a directory, even one that does not exist yet or is made
   * anew. Returns a function that stops it.
   */
  watch(directory: string, listener: DirectoryListener): () => void;
  /** Starts again each watch whose directory was replaced while inotify was losing events. */
  repairWatches?(): void;
}

/** A {@linkcode FileReader} through which nodeplug can also keep its own files. */
export interface FileSystem extends FileReader {
  /**
   * Replaces a file atomically, and makes missing parents. It is synced to disk unless `durable` is
   * false.
   */
  write(path: string, text: string, options?: { readonly durable?: boolean }): void;
  /** Replaces a symbolic link in one step. Makes missing parents. */
  link(path: string, target: string): void;
  /** Deletes a file, a link or a whole directory, if it exists. */
  remove(path: string): void;
}
