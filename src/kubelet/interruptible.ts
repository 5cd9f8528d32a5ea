import { onAbort } from "../core/waiting.ts";

/**
 * Yields what `run` yields, and aborts the signal that it was given when one of `signals` aborts or
 * the reader leaves. A plain generator would leave only after its pending read, which may never
 * end.
 */
export function interruptible<T>(
  run: (signal: AbortSignal) => AsyncIterable<T>,
  signals: readonly (AbortSignal | undefined)[],
): AsyncGenerator<T> {
  const stop = new AbortController();
  let left = false;
  const values = (async function* () {
    const detachers = signals.map((signal) => onAbort(signal, () => stop.abort(signal?.reason)));
    try {
      stop.signal.throwIfAborted();
      for await (const value of run(stop.signal)) {
        yield value;
        stop.signal.throwIfAborted();
      }
    } catch (error) {
      if (!left) throw error;
    } finally {
      for (const detach of detachers) detach();
    }
  })();
  const leave = values.return.bind(values);
  values.return = (value) => {
    left = true;
    stop.abort();
    return leave(value);
  };
  return values;
}
