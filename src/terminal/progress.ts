// One line on a terminal that says how many nodes have answered. It is wiped at the end, and a pipe
// gets none.

import { listOf } from "../report/phrases.ts";
import { printable } from "../core/errors.ts";
import { shortened } from "./wrap.ts";

const CLEAR_LINE = "\r\x1b[K";

/** Where progress is shown. */
interface ProgressStream {
  readonly isTTY?: boolean;
  readonly columns?: number;
  write(text: string): unknown;
}

/** Shows which of some nodes are still being waited for. */
export class Progress {
  readonly #stream: ProgressStream;
  readonly #total: number;
  readonly #waiting: string[];

  constructor(stream: ProgressStream, nodes: readonly string[]) {
    this.#stream = stream;
    this.#total = nodes.length;
    this.#waiting = [...nodes];
    this.#show();
  }

  done(node: string): void {
    this.#waiting.splice(this.#waiting.indexOf(node), 1);
    this.#show();
  }

  end(): void {
    if (this.#stream.isTTY) this.#stream.write(CLEAR_LINE);
  }

  #show(): void {
    const stream = this.#stream, waiting = this.#waiting;
    if (!stream.isTTY || waiting.length === 0) return;
    const text = `${this.#total - waiting.length} of ${this.#total} answered. Waiting for ${
      listOf(waiting)
    }`;
    // A line that reached the edge would wrap, and could then not be wiped.
    stream.write(CLEAR_LINE + shortened(printable(text), (stream.columns || 80) - 1));
  }
}
