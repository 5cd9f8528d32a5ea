import assert from "node:assert/strict";
import process from "node:process";
import { test } from "node:test";
import { chartConfigFor } from "../../src/cli/chart_config.ts";
import { readProgram } from "../../src/hooks/program.ts";
import { load } from "../support/rig.ts";

const NOTHING = {
  ...{ dra: false, driver: "nodeplug.local", deviceClasses: [] },
  ...{ evictAfter: false, udev: false },
};
const envOf = (given, more) => ({
  NODEPLUG_CHART_CONFIG: "c.yaml",
  NODEPLUG_CHART_GIVES: JSON.stringify({ ...NOTHING, ...given }),
  ...more,
});
const TEXT = `domain: t.io
resources:
  a: [{ path: /dev/a, onNodes: pi, udev: true }, { path: /dev/b }]`;

test("validation fails for what any node lacks, and a daemon serves on and warns of its own", () => {
  const fix = /\/run\/udev.* needs: \{ udev: true \}$/;
  assert.throws(() => load(TEXT, { env: envOf(), anyNode: true }), fix);
  const on = (NODE_NAME, given) => load(TEXT, { env: envOf(given, { NODE_NAME }) });
  assert.equal(on("pi").resources.length, 1);
  assert.match(on("pi").warnings.join(), fix);
  assert.deepEqual([on("nuc").warnings, on("pi", { udev: true }).warnings], [[], []]);
});

test("another file, or a variable that cannot be read, is not judged", () => {
  for (const more of [{ NODEPLUG_CHART_CONFIG: "other" }, { NODEPLUG_CHART_GIVES: "{" }]) {
    assert.deepEqual(load(TEXT, { env: envOf({}, more), anyNode: true }).warnings, []);
  }
});

test("a DeviceClass may have been made by hand, so its lack is only a warning", () => {
  const text = "resources: { t.io/a: { path: /dev/a, dra: true } }";
  const { warnings } = load(text, { env: envOf({ dra: true }), anyNode: true });
  assert.match(warnings.join(), /needs: \{ deviceClasses: \[t.io\/a\] \}$/);
});

test("a program is first told which of its own keys the chart cannot see", (t) => {
  const { config: program } = readProgram({
    domain: "t.io",
    resources: { a: { path: "/dev/a", udev: true } },
  });
  const env = envOf();
  Object.assign(process.env, env);
  t.after(() => Object.keys(env).forEach((name) => delete process.env[name]));
  const check = (text, anyNode = true) => {
    const checkChartFile = (config) => chartConfigFor(program).check(text, { config });
    load(text, { program, env, anyNode, checkChartFile });
  };
  assert.throws(() => check("domain: t.io"), /Add this to its value config/);
  assert.throws(() => check("resources: { a: { udev: true } }"), /needs: \{ udev: true \}/);
  check("resources: { a: { udev: true } }", false);
});
