import assert from "node:assert/strict";
import { test } from "node:test";
import { findShadows } from "../../src/config/shadows.ts";
import { load } from "../support/rig.ts";

const CASES = [
  [true, "path: /dev/a", "path: /dev/a"],
  [true, "path: /dev/tty*", "path: [/dev/ttyS0, /dev/ttyS1]"],
  [true, "path: /dev/a, count: 5", "path: /dev/a"],
  [true, "usb: { vendor: 0403 }", "usb: { vendor: 0403, serial: A }"],
  [true, "path: /dev/a, onNodes: 'pi-*'", "path: /dev/a, onNodes: pi-1"],
  [false, "path: /dev/ttyS0", "path: /dev/tty*"],
  [false, "path: /dev/tty*", "path: [/dev/ttyS0, /dev/fuse]"],
  [false, "path: /dev/a, count: 5", "path: /dev/a, count: 2"],
  [false, "usb: { vendor: 0403, serial: A }", "usb: { vendor: 0403 }"],
  [false, "usb: { vendor: 0403 }, exclude: { serial: A }", "usb: { vendor: 0403, serial: A }"],
  [false, "usb: { vendor: 0403 }, nodes: tty", "usb: { vendor: 0403 }, nodes: gpio"],
  [false, "path: /dev/a, onNodes: pi-1", "path: /dev/a, onNodes: pi-2"],
  [false, "path: /dev/a, onNodes: pi-1", "path: /dev/a"],
];

test("a resource is shadowed only if the config alone makes it certain", () => {
  for (const [isShadowed, first, later] of CASES) {
    const text = `domain: t.io\nresources:\n  first: { ${first} }\n  later: { ${later} }`;
    assert.deepEqual(
      findShadows(load(text, { anyNode: true })).map((line) => line.split(" ")[0]),
      isShadowed ? ["t.io/later"] : [],
      text,
    );
  }
});
