// A virtual device with no name, such as a tap, is known by its directory in sysfs alone.
import assert from "node:assert/strict";
import { test } from "node:test";
import { MemoryHost } from "../../testing.ts";
import { morph, nodeTree } from "../support/fixtures.ts";
import { startRig } from "../support/rig.ts";

const TAPS = "/sys/devices/virtual/tap";
const tap = (name, minor, path = `/dev/${name}`) => nodeTree(`${TAPS}/${name}`, path, 240, minor);

test("a missing one is looked for at its own directory, and its siblings are not read", async () => {
  const host = new MemoryHost({ ...tap("tap0", 0), ...tap("tap1", 1) });
  await using rig = await startRig({ own: "path: /dev/tap0", others: "path: /dev/other*" }, host);
  await rig.admit("own");

  const asked = [], entry = host.entry.bind(host);
  host.entry = (path) => (asked.push(path), entry(path));
  morph(host, tap("tap0", 0), {});
  await rig.settle();
  assert.deepEqual(rig.view("own").healthy, []);
  assert.deepEqual(asked.filter((path) => path.startsWith(`${TAPS}/tap1`)), []);

  // It comes back with other numbers and under another resource's path, beside a stranger.
  morph(host, {}, { ...tap("tap0", 5, "/dev/other5"), ...tap("tap6", 6, "/dev/other6") });
  await rig.settle();
  assert.deepEqual(rig.view("others").healthy, ["/dev/other6"]);
});
