// How nodeplug skips a computation that reads nothing: a pure function that is called again with
// the same objects returns what it returned before. What has not changed then stays one object, so
// the next function that is given it can skip its work too.

/** The last call of a function for one first argument. */
interface Call {
  readonly inputs: readonly unknown[];
  readonly result: unknown;
}

const NO_INPUTS: readonly unknown[] = [];
const callsByOwner = new WeakMap<object, WeakMap<object, Call>>();

/**
 * Remembers the last result of `build` for each first argument, for as long as that argument lives.
 * It builds again if another argument is not the same value. Two arrays count as the same if their
 * items are, so a caller may pass a list that it has just put together.
 */
export function memoize<K extends object, I extends unknown[], V>(
  build: (key: K, ...inputs: I) => V,
): (key: K, ...inputs: I) => V {
  return memo(build, build);
}

/**
 * Like {@linkcode memoize}, for a `build` that is a closure, and so is a new function each time
 * that its caller runs. The results are kept under `owner`, where the next closure finds them.
 *
 * @param owner What the closure depends on, such as a part of the config. The results are dropped
 * when it is garbage-collected. Only one `build` may use each owner.
 */
export function memo<K extends object, I extends unknown[], V>(
  owner: object,
  build: (key: K, ...inputs: I) => V,
): (key: K, ...inputs: I) => V {
  const calls = callsByOwner.get(owner) ?? new WeakMap<object, Call>();
  callsByOwner.set(owner, calls);
  return (key, ...inputs) => {
    const last = calls.get(key);
    if (last !== undefined && hasSameInputs(last.inputs, inputs)) return last.result as V;
    const result = build(key, ...inputs);
    calls.set(key, { inputs: inputs.length > 0 ? inputs : NO_INPUTS, result });
    return result;
  };
}

/** `after`, or `before` if it has the same items. That keeps a list one object until it changes. */
export function keepIfSame<T>(before: readonly T[], after: readonly T[]): readonly T[] {
  return hasSameItems(before, after) ? before : after;
}

function hasSameInputs(before: readonly unknown[], after: readonly unknown[]): boolean {
  if (before.length !== after.length) return false;
  for (let i = 0; i < after.length; i++) {
    const old = before[i];
    const input = after[i];
    if (old === input) continue;
    if (!Array.isArray(old) || !Array.isArray(input) || !hasSameItems(old, input)) return false;
  }
  return true;
}

function hasSameItems(before: readonly unknown[], after: readonly unknown[]): boolean {
  if (before.length !== after.length) return false;
  for (let i = 0; i < after.length; i++) if (before[i] !== after[i]) return false;
  return true;
}
