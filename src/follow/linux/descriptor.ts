import { closeSync } from "node:fs";

/** An open file, which is closed at the end of a `using` block. */
export class Descriptor {
  readonly fd: number;

  constructor(fd: number) {
    this.fd = fd;
  }

  /** A path to an entry of this directory, which holds however the directory is moved. */
  at(name: string): string {
    return `/proc/self/fd/${this.fd}/${name}`;
  }

  [Symbol.dispose](): void {
    closeSync(this.fd);
  }
}
