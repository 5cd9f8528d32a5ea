// Writes a made-up host's /sys and /dev into a folder, and plugs devices into it in the order that
// the kernel would.
import { execFileSync } from "node:child_process";
import * as fs from "node:fs";
import { dirname, relative } from "node:path";

/** A file, a link or a device file. Paths and targets are absolute, as the host sees them. */
export type Entry =
  | { readonly path: string; readonly content: string }
  | { readonly path: string; readonly target: string }
  | NodeEntry;

interface NodeEntry {
  readonly path: string;
  readonly type: "char" | "block";
  readonly major: number;
  readonly minor: number;
}

/** A made-up /sys and /dev. Its device files are real, which needs root, and are never opened. */
export class Host {
  readonly root: string;
  readonly #spares: string;

  /** `folder` also holds device files until they are plugged, as a rename cannot cross mounts. */
  constructor(folder: string) {
    this.root = `${folder}/host`;
    this.#spares = `${folder}/spares`;
    for (const path of [this.root, this.#spares]) fs.mkdirSync(path);
  }

  /**
   * Makes the device files now, which is slow, and returns a function that plugs everything in
   * once. As with the kernel, the sysfs entries come first, and each plug has new inodes.
   */
  prepare(entries: readonly Entry[]): () => void {
    const nodes = entries.filter((entry) => "major" in entry);
    execFileSync("xargs", ["-r", "-n4", "-P2", "mknod"], {
      input: nodes
        .map((node) => `${this.#spare(node)} ${node.type[0]} ${node.major} ${node.minor}\n`)
        .join(""),
    });
    return () => this.plug(entries);
  }

  /** Plugs in entries at once. Any device files among them must have been prepared. */
  plug(entries: readonly Entry[]): void {
    for (const entry of inOrder(entries)) {
      const path = this.root + entry.path;
      fs.mkdirSync(dirname(path), { recursive: true });
      if ("content" in entry) fs.writeFileSync(path, entry.content);
      else if ("major" in entry) fs.renameSync(this.#spare(entry), path);
      else fs.symlinkSync(relative(dirname(entry.path), entry.target), path);
    }
  }

  /** Undoes a plug in reverse order, and removes the directories that it leaves empty. */
  unplug(entries: readonly Entry[]): void {
    for (const { path } of inOrder(entries).reverse()) {
      fs.unlinkSync(this.root + path);
      let directory = dirname(path);
      while (directory !== "/" && removeIfEmpty(this.root + directory)) {
        directory = dirname(directory);
      }
    }
  }

  #spare({ type, major, minor }: NodeEntry): string {
    return `${this.#spares}/${type}${major}:${minor}`;
  }
}

function inOrder(entries: readonly Entry[]): Entry[] {
  return entries.toSorted((a, b) => Number("major" in a) - Number("major" in b));
}

function removeIfEmpty(directory: string): boolean {
  try {
    fs.rmdirSync(directory);
    return true;
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === "ENOTEMPTY") return false;
    throw error;
  }
}
