// Puts one of delivery's files in place. Each function compares first and writes only what differs,
// so that calling it again and again is cheap, and gives the runtime no reason to read its specs
// anew.

import { attempt } from "../core/errors.ts";
import type { FileSystem } from "../core/file_system.ts";
import { join } from "../core/paths.ts";

/** Makes `path` a file with this text, whatever is there now. */
export function setFile(fs: FileSystem, path: string, text: string): void {
  if (attempt(() => fs.read(path)) === text) return;
  replace(fs, path, () => fs.write(path, text));
}

/**
 * Like `setFile`, for a file that is better outdated than missing. It stays if it cannot be
 * replaced.
 */
export function refreshFile(fs: FileSystem, path: string, text: string): void {
  if (fs.entry(path)?.type !== "file") return setFile(fs, path, text);
  if (attempt(() => fs.read(path)) !== text) attempt(() => fs.write(path, text));
}

/** Makes `path` a link to `target`, whatever is there now. */
export function setLink(fs: FileSystem, path: string, target: string): void {
  const entry = fs.entry(path);
  if (entry?.type === "symlink" && entry.target === target) return;
  replace(fs, path, () => fs.link(path, target));
}

/** Makes a directory and its parents, unless it is there. */
export function makeDirectory(fs: FileSystem, path: string): void {
  if (fs.entry(path) !== undefined) return;
  // FileSystem has no mkdir, but it makes a link's parents.
  fs.link(join(path, "x"), "x");
  fs.remove(join(path, "x"));
}

/**
 * A replacement is made beside the old file and then renamed over it. That fails on a full disk,
 * and when a directory has taken the name. In both cases it can succeed once the old one is out of
 * the way.
 */
function replace(fs: FileSystem, path: string, make: () => void): void {
  try {
    make();
  } catch (error) {
    if (fs.entry(path) === undefined) throw error;
    fs.remove(path);
    make();
  }
}
