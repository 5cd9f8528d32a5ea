// Keeps one resource's ListAndWatch message, ready encoded. A list can have tens of thousands of
// IDs and a plug changes a few, so only the part that differs is encoded again. A new message is
// published only if its bytes differ, since each one makes the kubelet rewrite its checkpoint.

import { Latest } from "../core/changes.ts";
import type { Clock } from "../core/clock.ts";
import { sharedEnds } from "../core/values.ts";
import { encodeRows, type Row, sizeOf } from "./list_encoding.ts";

/** How long an ID stays listed after its Allocate, for the kubelet to finish with it. */
const GRACE_MS = 1000;

/** The list of one resource's devices that the kubelet is sent. */
export class DeviceList {
  /** The ListAndWatch message. It changes only when the kubelet would see a difference. */
  readonly encoded: Latest<Uint8Array> = new Latest();
  readonly #clock: Clock;
  readonly #has: (id: string) => boolean;
  #rows: readonly Row[] = [];
  /** The rows that are in the message, and the bytes that each takes there. */
  #sent: readonly Row[] = [];
  #sizes: number[] = [];
  /**
   * The IDs that must stay listed: how many Allocates are at work on each, and when the grace after
   * the last one ends.
   */
  readonly #pins = new Map<string, { calls: number; until: number }>();
  #cancelTimer: (() => void) | undefined;

  /** @param has Whether an ID is in the latest rows. */
  constructor(clock: Clock, has: (id: string) => boolean) {
    this.#clock = clock;
    this.#has = has;
  }

  /**
   * Lists `rows`. Those at either end that are the same objects as before are not encoded again.
   */
  replace(rows: readonly Row[]): void {
    this.#rows = rows;
    this.#publish();
  }

  /**
   * Sends the message again although it has not changed, which makes the kubelet write its
   * checkpoint.
   */
  resend(): void {
    if (this.encoded.value) this.encoded.set(this.encoded.value.subarray());
  }

  /**
   * Keeps IDs listed during `work` and briefly after, as unhealthy if their devices go meanwhile.
   * The kubelet looks each ID up when Allocate returns, and some versions crash if it is gone.
   */
  async pinned<T>(ids: readonly string[], work: () => Promise<T>): Promise<T> {
    const pins = ids.map((id) => {
      const pin = this.#pins.get(id) ?? { calls: 0, until: 0 };
      this.#pins.set(id, pin);
      pin.calls++;
      return pin;
    });
    try {
      return await work();
    } finally {
      for (const pin of pins) {
        pin.calls--;
        pin.until = this.#clock.now() + GRACE_MS;
      }
    }
  }

  close(): void {
    this.#cancelTimer?.();
  }

  #publish(): void {
    const ids = this.#pinnedAndGone(), last = this.encoded.value ?? new Uint8Array();
    const rows = ids.length > 0 ? [...this.#rows, { ids, healthy: false, numa: [] }] : this.#rows;
    const [head, tail] = sharedEnds(this.#sent, rows), sizes = this.#sizes;
    const changed = rows.slice(head, rows.length - tail), middle = changed.map(sizeOf);
    const start = sum(sizes.slice(0, head)),
      end = last.length - sum(sizes.slice(sizes.length - tail));
    const length = sum(middle), next = new Uint8Array(last.length - (end - start) + length);
    next.set(last.subarray(0, start));
    encodeRows(changed, next.subarray(start));
    next.set(last.subarray(end), start + length);
    this.#sent = rows;
    this.#sizes = sizes.slice(0, head).concat(middle, sizes.slice(sizes.length - tail));
    const same = next.length === last.length &&
      last.subarray(start, end).every((byte, i) => byte === next[start + i]);
    if (!same || this.encoded.value === undefined) this.encoded.set(next);
  }

  #pinnedAndGone(): string[] {
    const now = this.#clock.now();
    const gone = [];
    for (const [id, { calls, until }] of this.#pins) {
      if (calls === 0 && until <= now) this.#pins.delete(id);
      else if (!this.#has(id)) gone.push(id);
    }
    this.#cancelTimer?.();
    if (gone.length > 0) this.#cancelTimer = this.#clock.after(GRACE_MS, () => this.#publish());
    return gone;
  }
}

function sum(numbers: readonly number[]): number {
  return numbers.reduce((total, number) => total + number, 0);
}
