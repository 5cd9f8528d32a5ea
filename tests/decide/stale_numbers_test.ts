import assert from "node:assert/strict";
import { test } from "node:test";
import { nodeNumber } from "../../src/core/host_node.ts";
import { openedBy, renumbered } from "../../src/model/stale.ts";

const entry = (minor) => ({ type: "char", major: 188, minor });
const at = (path, minor, more) => (
  { path, target: path, nodes: [{ path, entry: entry(minor) }], ...more }
);

test("a container of 0.2.0 can open its paths from with, though that release recorded none", () => {
  const stored = { numbers: { "/dev/a": nodeNumber(entry(0)) } };
  const paths = [at("/dev/a", 0), at("/dev/b", 1, { shared: true })];
  const opened = openedBy(renumbered(stored, paths, () => ["id"]), "id");
  assert.deepEqual(opened, [nodeNumber(entry(0)), nodeNumber(entry(1))]);
});
