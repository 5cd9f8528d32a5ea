// Some calls that are made off the main thread may never return: a read of a stuck device, or a
// change in the /dev of a container that will not allow it. Node's exit waits for its threads, so
// whoever ends the process has to know of them.

let underWay = 0;

/** Runs work that may keep a thread for ever. */
export async function mayBlock<T>(work: () => Promise<T>): Promise<T> {
  underWay++;
  try {
    return await work();
  } finally {
    underWay--;
  }
}

/** Whether any such work of this process has yet to settle. */
export function mayBeBlocked(): boolean {
  return underWay > 0;
}
