// The file system on node:fs. It opens only regular files, since opening a device file can disturb
// its device, and it replaces a file or a link by a rename, so that no reader sees half of one.

import { Buffer } from "node:buffer";
import fs from "node:fs";
import { dirname } from "node:path";
import { mayBlock } from "../../core/blocking.ts";
import { attempt, quote } from "../../core/errors.ts";
import { assertSize, type Entry, type FileSystem } from "../../core/file_system.ts";
import { unpackDevice } from "../../core/host_node.ts";
import { type Logger, silentLogger } from "../../core/logger.ts";
import { ignoreMissing, unlessMissing } from "./missing.ts";
import { followDirectory, repairWatches } from "./watch.ts";

/** Where a file can fail with EAGAIN instead of waiting, as under a lease, it should. */
const WITHOUT_WAITING = fs.constants.O_RDONLY | fs.constants.O_NONBLOCK;

const SYSFS_MAGIC = 0x62656572;

/** One read of this size gets the whole of a sysfs attribute. */
const CHUNK_BYTES = 4096;

/**
 * The real file system. If a directory cannot be watched, as when inotify's limits are reached, it
 * is polled each second instead, and `logger` is told.
 */
export function createNodeFileSystem(logger: Logger = silentLogger): FileSystem {
  return {
    entry: (path) => unlessMissing(() => entryAt(path)),
    inode: (path) => unlessMissing(() => fs.lstatSync(path, { throwIfNoEntry: false })?.ino),
    list: (directory, only) => unlessMissing(() => namesIn(directory, only)) ?? [],
    read: (path, options) =>
      unlessMissing(() => fs.readFileSync(regularFile(path, options?.maxBytes), "utf8")),
    readSlow,
    write(path, text, { durable = true } = {}) {
      replace(path, (temporary) => {
        fs.writeFileSync(temporary, text);
        if (durable) flush(temporary);
      });
      if (durable) flush(dirname(path));
    },
    link: (path, target) => replace(path, (temporary) => fs.symlinkSync(target, temporary)),
    remove,
    watch: (directory, listener) =>
      isSysfs(directory) ? () => {} : followDirectory(directory, listener, { logger }),
    repairWatches,
  };
}

/**
 * Reads a file on another thread, but opens it on this one. Only the read can wait for a device.
 *
 * Deno 2.9.3 closes the descriptor of each unix socket twice in a row. If another thread opened a
 * file between the two, the file would get the same number and be closed too. Its read would then
 * fail with EBADF, or read from whatever got the number next. Sockets are closed on this thread, so
 * an open on this thread cannot come between.
 */
async function readSlow(path: string): Promise<string | undefined> {
  const descriptor = unlessMissing(() => fs.openSync(regularFile(path), WITHOUT_WAITING));
  if (descriptor === undefined) return undefined;
  try {
    return await mayBlock(() => readToEnd(descriptor)).catch(ignoreMissing);
  } finally {
    fs.closeSync(descriptor);
  }
}

/**
 * `fs.readFile` also takes a descriptor, but on Node 20 it then returns "" for a read that fails.
 */
async function readToEnd(descriptor: number): Promise<string> {
  const chunks: Buffer[] = [];
  while (true) {
    const chunk = Buffer.alloc(CHUNK_BYTES);
    const length = await new Promise<number>((resolve, reject) => {
      fs.read(descriptor, chunk, (error, length) => error ? reject(error) : resolve(length));
    });
    if (length === 0) return Buffer.concat(chunks).toString();
    chunks.push(chunk.subarray(0, length));
  }
}

function entryAt(path: string): Entry | undefined {
  const stats = fs.lstatSync(path, { throwIfNoEntry: false });
  if (stats === undefined) return undefined;
  if (stats.isSymbolicLink()) return { type: "symlink", target: fs.readlinkSync(path) };
  if (stats.isDirectory()) return { type: "dir" };
  if (stats.isFile()) return { type: "file" };
  if (!stats.isCharacterDevice() && !stats.isBlockDevice()) return { type: "other" };
  const { rdev, mode, uid, gid } = stats;
  return {
    type: stats.isBlockDevice() ? "block" : "char",
    ...unpackDevice(rdev),
    mode: mode & 0o777,
    uid,
    gid,
    stamp: stats.ino + stats.birthtimeMs,
  };
}

/** Sysfs gives no events, and a watch there would only use up the user's limit. */
function isSysfs(directory: string): boolean {
  return directory.includes("/sys") && attempt(() => fs.statfsSync(directory).type) === SYSFS_MAGIC;
}

function namesIn(directory: string, only: "dir" | undefined): string[] {
  if (only === undefined) return fs.readdirSync(directory);
  return fs.readdirSync(directory, { withFileTypes: true })
    .filter((entry) => entry.isDirectory()).map(({ name }) => name);
}

function regularFile(path: string, maxBytes?: number): string {
  const stats = fs.statSync(path);
  if (!stats.isFile()) throw new Error(`${quote(path)} is not a regular file`);
  assertSize(path, stats.size, maxBytes);
  return path;
}

function replace(path: string, make: (temporary: string) => void): void {
  const temporary = `${path}.tmp`;
  fs.mkdirSync(dirname(path), { recursive: true });
  remove(temporary);
  make(temporary);
  fs.renameSync(temporary, path);
}

function remove(path: string): void {
  const stats = unlessMissing(() => fs.lstatSync(path, { throwIfNoEntry: false }));
  // rmSync in some versions of Node skips a link whose target is gone.
  if (stats?.isDirectory()) fs.rmSync(path, { recursive: true, force: true });
  else if (stats) unlessMissing(() => fs.unlinkSync(path));
}

function flush(path: string): void {
  const descriptor = fs.openSync(path, "r");
  try {
    fs.fsyncSync(descriptor);
  } finally {
    fs.closeSync(descriptor);
  }
}
