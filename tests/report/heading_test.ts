import assert from "node:assert/strict";
import { test } from "node:test";
import { headingOf } from "../../src/report/pod/heading.ts";

const heading = (phase, state, { nodeName = "pi-1", deletionTimestamp } = {}) =>
  headingOf({
    metadata: { namespace: "default", name: "a", deletionTimestamp },
    spec: { nodeName, containers: [] },
    status: { phase, containerStatuses: state && [{ name: "main", state }] },
  });

test("a pod whose container waits to restart is not called Running", () => {
  const stopped = "Pod default/a is on pi-1, and its container main is not running.";
  assert.equal(heading("Running", { waiting: {} }), stopped);
  assert.equal(heading("Running", { terminated: {} }), stopped);
  assert.equal(heading("Running", { running: {} }), "Pod default/a is Running on pi-1.");
});

test("any other pod goes by its phase, or by its deletion", () => {
  assert.equal(heading("Pending", { waiting: {} }), "Pod default/a is Pending on pi-1.");
  assert.equal(
    heading("Pending", undefined, { nodeName: "" }),
    "Pod default/a is Pending, and has no node yet.",
  );
  assert.equal(
    heading("Running", { terminated: {} }, { deletionTimestamp: "2026-01-01T00:00:00Z" }),
    "Pod default/a is Terminating on pi-1.",
  );
});
