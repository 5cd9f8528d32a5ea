const remembered = new WeakMap<object, WeakMap<object, { inputs: unknown[]; value: unknown }>>();

/**
 * Returns a function that builds a value once for each object from the host, and again only if one of
 * its other inputs is another object. Hardware that has not changed then stays one object, which
 * spares every later step its work.
 *
 * @param owner The part of the config that the value also depends on.
 */
export function memo<K extends object, I extends unknown[], V>(
  owner: object,
  build: (key: K, ...inputs: I) => V,
): (key: K, ...inputs: I) => V {
  const values = remembered.get(owner) ?? new WeakMap();
  remembered.set(owner, values);
  return (key, ...inputs) => {
    const known = values.get(key);
    const isSame = known?.inputs.length === inputs.length &&
      inputs.every((input, i) => input === known.inputs[i]);
    if (isSame) return known.value as V;
    const value = build(key, ...inputs);
    values.set(key, { inputs: inputs.length > 0 ? inputs : NO_INPUTS, value });
    return value;
  };
}

const NO_INPUTS: unknown[] = [];
