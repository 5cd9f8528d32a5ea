import fc from "fast-check";
import assert from "node:assert/strict";
import { test } from "node:test";
import { prefer } from "../../src/frontends/prefer.ts";
import { fixture } from "../support/fixtures.ts";
import { hostWith, startRig } from "../support/rig.ts";

const distinct = (pod) => pod.nodes.length;

test("shares are spread over devices, within a container and across them, or packed", async () => {
  await using rig = await startRig({
    s: "path: /dev/s*, count: 4",
    p: "path: /dev/p*, count: 4, sharing: pack",
  }, hostWith("/dev/s0", "/dev/s1", "/dev/p0", "/dev/p1"));
  assert.equal(distinct(await rig.admit("s", 2)), 2);
  assert.notEqual((await rig.admit("s")).nodes[0].path, (await rig.admit("s")).nodes[0].path);
  const packed = await rig.admit("p", 2);
  assert.equal(distinct(packed), 1);
  assert.deepEqual((await rig.admit("p", 2)).nodes, packed.nodes);
});

test("a container's devices come from one NUMA node, the required one if any", async () => {
  await using rig = await startRig({
    v: "vfio: [{ vendor: 1234 }, { vendor: 8086 }, { class: 01 }]",
  }, fixture("base"));
  const available = rig.view("v").healthy, plugin = rig.kubelet.plugin("t.io/v");
  const buses = async (question) =>
    (await plugin.prefer({ available, ...question })).map((id) => id.slice(5, 7));
  assert.deepEqual(await buses({ size: 2 }), ["41", "44"]);
  assert.deepEqual(await buses({ size: 3 }), ["81", "81", "82"]);
  assert.deepEqual(await buses({ size: 2, required: ["0000:82:00.0"] }), ["82", "81"]);
  assert.deepEqual(await plugin.prefer({ available: ["x"], required: ["x"], size: 5 }), ["x"]);
});

test("prefer always keeps what is required and fills the request", () => {
  const units = fc.array(
    fc.record({ count: fc.integer({ min: 1, max: 4 }), numa: fc.constantFrom(0, 1, undefined) }),
    { minLength: 1 },
  );
  fc.assert(
    fc.property(
      units,
      fc.nat(2),
      fc.nat(6),
      fc.constantFrom("spread", "pack"),
      (units, must, more, sharing) => {
        const available = units.flatMap((unit, u) => {
          const hardware = { name: `u${u}`, ...unit };
          return Array.from({ length: unit.count }, (_, i) => ({ id: `u${u}#${i}`, hardware }));
        });
        const required = available.slice(0, must),
          size = Math.min(available.length, required.length + more);
        const chosen = prefer({ available, required, size }, sharing);
        assert.equal(new Set(chosen).size, size);
        assert.deepEqual(chosen.slice(0, must), required);
        if (sharing === "spread" && must === 0) {
          assert.equal(
            new Set(chosen.map(({ hardware }) => hardware)).size,
            Math.min(size, units.length),
          );
        }
      },
    ),
    { seed: 2, numRuns: 300 },
  );
});
