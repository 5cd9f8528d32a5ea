// udev's records are text from devices, which must not reach beyond their place.
import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { normalize } from "../../src/core/paths.ts";
import { formatRecord, MAX_RECORD_BYTES, parseRecord } from "../../src/udev/records.ts";
import { startRig, STATE } from "../support/rig.ts";
import { mountsOf, plugStick, udevHost, udevIn } from "../support/udev.ts";

const RESOURCE = { a: "usb: { serial: A }, nodes: [tty], udev: true" };

test("no link or tag leads a write, a mount or a device file out of its place", async () => {
  const host = udevHost();
  host.plug("/dev/null");
  host.plug("/dev/pts/0");
  host.link("/dev/fd", "/proc/self/fd");
  host.plug("/proc/self/fd/by-x", { type: "dir" });
  const lines = [
    ...[
      "../etc/passwd",
      "/etc/passwd",
      "serial/by-id/../../../../../../escaped",
      "serial/by-id/usb-A/below",
      "serial/by-id/",
      "serial/by-id",
      "serial/by-id/.",
      "serial/by-id/\u001b[2J",
      `serial/by-id/${"é".repeat(200)}`,
      "serial/by-nothing/x",
      "null",
      "null/by-x/y",
      "pts/0",
      "fd/by-x/y",
      "ttyUSB1",
      "",
    ].map((link) => `S:${link}`),
    "G:../../../escaped",
    "G:..",
  ];
  plugStick(host, "A", { port: 1, tty: 0, lines, links: ["termination-log", "shm/x"] });
  plugStick(host, "B", { port: 2, tty: 1 });
  const written = [], { plug } = host;
  await using rig = await startRig(RESOURCE, host);
  host.plug = (path, entry) => (written.push(path), plug.call(host, path, entry));
  const pod = await rig.admit("a");

  assert.deepEqual(rig.inside(pod), { "/dev/ttyUSB0": "/dev/ttyUSB0" });
  assert.deepEqual([...mountsOf(rig, pod).keys()], [
    "/run/udev",
    "/dev/serial/by-id",
    "/dev/serial/by-path",
  ]);
  const { records, links } = udevIn(rig, pod);
  assert.deepEqual(links, { "/dev/serial/by-id/usb-A": "/dev/ttyUSB0" });
  assert.equal(records["c188:0"], "S:serial/by-id/usb-A\nE:ID_SERIAL_SHORT=A\n");
  const isInPlace = (path) => normalize(path) === path && /^\/(var|run\/cdi\/)/.test(path);
  assert.deepEqual(written.filter((path) => !isInPlace(path)), []);
  assert.ok(written.some((path) => path.startsWith(STATE) && path.endsWith("usb-A")));
});

test("a record past the limit is left out, and explain says why", async () => {
  const host = udevHost();
  plugStick(host, "A", { port: 1, tty: 0, lines: [`E:LONG=${"x".repeat(MAX_RECORD_BYTES)}`] });
  await using rig = await startRig(RESOURCE, host);
  const pod = await rig.admit("a");
  assert.equal(udevIn(rig, pod).records["c188:0"], undefined);
  const [{ devices }] = (await rig.explain()).resources;
  assert.match(devices[0].udev[0].problem, /has more than 65536 bytes/);
});

test("only the first 64 links of a record count", () => {
  const text = Array.from({ length: 1000 }, (_, i) => `S:serial/by-id/${i}\n`).join("");
  assert.equal(parseRecord("c1:1", text).record.links.length, 64);
});

test("any text gives plain links and tags, and a record that reads back the same", () => {
  const piece = fc.constantFrom(
    "S:",
    "G:",
    "Q:",
    "E:",
    "I:",
    "\n",
    "/",
    "..",
    ".",
    "a",
    "=",
    "\0",
    "1",
  );
  const property = fc.property(fc.array(piece, { maxLength: 40 }), (pieces) => {
    const { record } = parseRecord("c1:1", pieces.join(""));
    for (const link of record.links) {
      assert.ok(normalize(link) === link && link.startsWith("/dev/"));
    }
    for (const tag of record.tags) assert.doesNotMatch(tag, /[./]/);
    assert.deepEqual(parseRecord("c1:1", formatRecord(record)).record, record);
  });
  fc.assert(property, { seed: 1, numRuns: 2000 });
});
