import assert from "node:assert/strict";
import { test } from "node:test";
import { jsonPieces } from "../../src/cli/output.ts";

// Under kubectl exec, explain shares the daemon's memory limit.
test("a large explanation is printed as JSON in small pieces", () => {
  const container = { nodes: [], mounts: [], env: { A: "a\nb" } };
  const devices = Array.from({ length: 2000 }, (_, i) => (
    { ids: [`d${i}`], health: "Healthy", reason: undefined, container, holders: [] }
  ));
  const explanation = { resources: [{ name: "t.io/a", devices, dra: undefined }], daemon: {} };
  const json = [...jsonPieces(explanation)];
  assert.ok(json.every(({ length }) => length < 1000));
  assert.equal(json.join("\n"), JSON.stringify(explanation, (_, item) => item ?? null, 2));
});
