// Holds a file by a descriptor, in place of its path. A container can rename, link or mount over
// its own files at any moment, so a path that has been checked may lead elsewhere when it is used.
// A descriptor cannot. Node has no openat(), so calls reach a held file through /proc/self/fd.

import { readFileSync } from "node:fs";
import { constants, type FileHandle, open } from "node:fs/promises";

/** Node has no name for this flag. It has this value on x86-64 and arm64. */
const O_PATH = 0o10000000;

/**
 * A hold on a file, which lasts until the end of an `await using` block. It stands for the same
 * file whatever is later renamed, linked or mounted at its path.
 *
 * It is opened with O_PATH, so no device is opened, and the file's own file system is asked
 * nothing.
 */
export class Handle {
  readonly fd: number;
  /** A path that leads to this very file. */
  readonly path: string;
  readonly #file: FileHandle;
  #isKept = false;

  private constructor(file: FileHandle) {
    this.#file = file;
    this.fd = file.fd;
    this.path = `/proc/self/fd/${file.fd}`;
  }

  /** Takes hold of what a path leads to. The path must not pass through a container's files. */
  static async open(path: string): Promise<Handle> {
    return new Handle(await open(path, O_PATH));
  }

  /**
   * Takes hold of an entry of this directory. A link is not followed, but a mount on it is entered.
   */
  async child(name: string): Promise<Handle> {
    return new Handle(await open(this.at(name), O_PATH | constants.O_NOFOLLOW));
  }

  /** A path to an entry of this directory. */
  at(name: string): string {
    return `${this.path}/${name}`;
  }

  /** The ID of the mount that it is on. The kernel answers this from memory, so it never waits. */
  mountId(): string {
    const [, id] = /^mnt_id:\s*(\d+)/m.exec(readFileSync(`/proc/self/fdinfo/${this.fd}`, "utf8")) ??
      [];
    if (id === undefined) throw new Error("the kernel does not say which mount a file is on");
    return id;
  }

  /**
   * Hands the hold on to a new handle, which outlasts this one's block. It is for returning one.
   */
  keep(): Handle {
    this.#isKept = true;
    return new Handle(this.#file);
  }

  async [Symbol.asyncDispose](): Promise<void> {
    if (!this.#isKept) await this.#file.close();
  }
}
