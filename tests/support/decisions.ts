// Inputs for the pure functions of src/decide, with no host behind them.
const nodeOf = (minor) => ({ path: `/dev/n${minor}`, entry: { type: "char", major: 60, minor } });

export const hardwareOf = (name, minors, count = 1) => ({
  name,
  count,
  paths: [{ target: `/dev/n${minors[0]}`, nodes: minors.map(nodeOf) }],
});

export const specOf = (name) => ({ name, policy: { guarded: true, ids: "name" } });

export const scannedOf = (spec, hardware) => ({
  spec: typeof spec === "string" ? specOf(spec) : spec,
  scan: { hardware, misses: [] },
});

export const times = (length, make) => Array.from({ length }, (_, i) => make(i));
