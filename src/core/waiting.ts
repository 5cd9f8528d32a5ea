// Waits that an AbortSignal or a deadline can end. Each removes its listener and its timer when it
// is over, since the signal often lasts as long as the process.

import { type Clock, systemClock } from "./clock.ts";
import { Code, RpcError } from "./errors.ts";

/** Calls `callback` when `signal` aborts, or now if it has. Returns a function that detaches it. */
export function onAbort(signal: AbortSignal | undefined, callback: () => void): () => void {
  if (signal?.aborted) callback();
  else signal?.addEventListener("abort", callback, { once: true });
  return () => signal?.removeEventListener("abort", callback);
}

/** Settles as `work` does, unless `signal` aborts first. It leaves no listener on the signal. */
export function abortable<T>(work: T | PromiseLike<T>, signal: AbortSignal): Promise<T> {
  return new Promise((resolve, reject) => {
    const detach = onAbort(signal, () => reject(signal.reason));
    Promise.resolve(work).then(resolve, reject).finally(detach);
  });
}

/** Resolves after `ms`, or rejects when `signal` aborts. */
export async function delay(ms: number, signal: AbortSignal, clock = systemClock): Promise<void> {
  let cancel = (): void => {};
  try {
    await abortable(new Promise<void>((resolve) => cancel = clock.after(ms, resolve)), signal);
  } finally {
    cancel();
  }
}

/** Options for {@linkcode withDeadline}. */
interface DeadlineOptions {
  /** The subject of the message, such as "The allocate hook". */
  readonly what: string;
  readonly ms: number;
  readonly signal?: AbortSignal | undefined;
  readonly clock?: Clock | undefined;
}

/** Runs `work`, and rejects at the deadline even if `work` ignores the signal that it is given. */
export async function withDeadline<T>(
  work: (signal: AbortSignal) => T | PromiseLike<T>,
  { what, ms, signal, clock = systemClock }: DeadlineOptions,
): Promise<T> {
  const controller = new AbortController();
  const result = work(controller.signal);
  if (!(result instanceof Object && "then" in result)) return result;
  const detach = onAbort(signal, () => controller.abort(signal?.reason));
  const cancel = clock.after(ms, () => {
    controller.abort(new RpcError(Code.DeadlineExceeded, `${what} did not answer in ${ms} ms`));
  });
  try {
    return await abortable(result, controller.signal);
  } finally {
    cancel();
    detach();
  }
}

/**
 * The pause before a retry. It is `firstMs` for attempt 0, and doubles with each attempt up to
 * `longestMs`. A random part is taken off, so that many who failed together do not retry together.
 *
 * @param jitter The largest fraction of the pause that is taken off.
 */
export function backoff(
  attempt: number,
  firstMs: number,
  longestMs: number,
  jitter = 0.25,
): number {
  return Math.min(longestMs, firstMs * 2 ** attempt) * (1 - Math.random() * jitter);
}
