// The plain reads of /sys that all of this folder is built on. Paths are the host's own, and the
// place where the host is mounted is added here.

import { attempt, quote } from "../core/errors.ts";
import { type FileReader, isNode, type NodeEntry } from "../core/file_system.ts";
import type { HostNode } from "../core/host_node.ts";
import { basename, normalize } from "../core/paths.ts";
import { byNumber } from "../core/values.ts";
import { above, isVirtual } from "./names.ts";

/** Reads /sys as it is now. It gives no events, so callers decide what to keep. */
export class Sysfs {
  readonly #fs: FileReader;
  readonly #root: string;

  constructor(fs: FileReader, root: string) {
    this.#fs = fs;
    this.#root = root;
  }

  list(directory: string): string[] {
    return this.#fs.list(this.#root + directory);
  }

  /** The paths of the directories in a directory, in order of number. Links are left out. */
  subdirectories(directory: string, test: (name: string) => boolean): string[] {
    return this.#fs.list(this.#root + directory, "dir").filter(test).sort(byNumber)
      .map((name) => `${directory}/${name}`);
  }

  exists(path: string): boolean {
    return this.#fs.entry(this.#root + path) !== undefined;
  }

  isFile(path: string): boolean {
    return this.#fs.entry(this.#root + path)?.type === "file";
  }

  isDirectory(path: string): boolean {
    return this.#fs.entry(this.#root + path)?.type === "dir";
  }

  /** A number that differs once a directory has been made anew, if the file system tells one. */
  inode(directory: string): number | undefined {
    return this.#fs.inode?.(this.#root + directory);
  }

  /** An attribute's text, trimmed. Undefined if it is missing or empty. */
  read(path: string): string | undefined {
    return this.#fs.read(this.#root + path)?.trim() || undefined;
  }

  /** Like `read`, for an attribute that can wait on its device. */
  async readSlow(path: string): Promise<string | undefined> {
    return (await this.#fs.readSlow(this.#root + path))?.trim() || undefined;
  }

  /** Reads an attribute that must be there and have the given form. */
  attribute(path: string, form: RegExp): string {
    const text = this.read(path);
    if (text === undefined) throw new Error(`${basename(path)} is missing`);
    if (!form.test(text)) throw new Error(`${basename(path)} reads ${quote(text.slice(0, 40))}`);
    return text.toLowerCase();
  }

  /**
   * A USB device's bus and its number on it, and the path of the device file that the kernel names
   * after them.
   */
  usbAddress(directory: string): { bus: string; number: string; busPath: string } {
    const bus = this.attribute(`${directory}/busnum`, /^\d{1,3}$/);
    const number = this.attribute(`${directory}/devnum`, /^\d{1,3}$/);
    const busPath = `/dev/bus/usb/${bus.padStart(3, "0")}/${number.padStart(3, "0")}`;
    return { bus, number, busPath };
  }

  /** Where the link `name` leads. A link in sysfs never passes through another. */
  link(directory: string, name: string): string | undefined {
    const entry = this.#fs.entry(`${this.#root}${directory}/${name}`);
    if (entry?.type !== "symlink") return undefined;
    return normalize(entry.target.startsWith("/") ? entry.target : `${directory}/${entry.target}`);
  }

  /** The last name in the target of a link, such as a device's driver. */
  linkName(directory: string, name: string): string | undefined {
    const target = this.link(directory, name);
    return target && basename(target);
  }

  /** The directory of the kernel's device that a device file stands for. */
  deviceOf({ type, major, minor }: NodeEntry): string | undefined {
    return this.link(`/sys/dev/${type}`, `${major}:${minor}`);
  }

  /** The device file that the kernel made at `path`, if it is there. */
  node(path: string): HostNode | undefined {
    const entry = this.#fs.entry(this.#root + path);
    return isNode(entry) ? { path, entry } : undefined;
  }

  /** The NUMA node of the nearest device at or above `directory` that tells one. */
  numa(directory: string): number | undefined {
    if (isVirtual(directory)) return undefined;
    for (const at of above(directory)) {
      if (!this.exists(`${at}/numa_node`)) continue;
      const text = attempt(() => this.read(`${at}/numa_node`)) ?? "";
      return /^\d{1,4}$/.test(text) ? Number(text) : undefined; // It reads -1 on most hosts.
    }
    return undefined;
  }
}
