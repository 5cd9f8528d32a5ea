// Makes a folder on disk have the contents that contents.ts has worked out.
//
// A running container has the folder's directories mounted, and a mount holds on to a directory and
// not to its path. So a directory is never removed or replaced here, and only the files in it
// change.

import { attempt } from "../core/errors.ts";
import type { FileSystem } from "../core/file_system.ts";
import { makeDirectory, setLink } from "../delivery/files.ts";
import type { Contents } from "./contents.ts";

/**
 * Writes only what differs. What is outdated goes first, since it may describe a neighbour's
 * device.
 *
 * @throws If a file cannot be written or removed.
 */
export function writeFolder(fs: FileSystem, folder: string, contents: Contents): void {
  const { directories, files, links } = contents;
  for (const path of filesBelow(fs, folder, "")) {
    if (!files.has(path) && !links.has(path)) fs.remove(folder + path);
  }
  const changed = [...files].filter(([path, text]) =>
    attempt(() => fs.read(folder + path)) !== text
  );
  try {
    for (const directory of directories) makeDirectory(fs, folder + directory);
    // These files are made anew from the host after a crash, so they are not worth a wait for the
    // disk.
    for (const [path, text] of changed) fs.write(folder + path, text, { durable: false });
    for (const [path, target] of links) setLink(fs, folder + path, target);
  } catch (error) {
    for (const [path] of [...changed, ...links]) attempt(() => fs.remove(folder + path));
    throw error;
  }
}

/** The paths of all that is not a directory, below `folder`. No link is followed. */
function filesBelow(fs: FileSystem, folder: string, at: string): string[] {
  const names = fs.list(folder + at);
  const directories = names.length > 0 ? fs.list(folder + at, "dir") : [];
  return names.flatMap((name) =>
    directories.includes(name) ? filesBelow(fs, folder, `${at}/${name}`) : `${at}/${name}`
  );
}
