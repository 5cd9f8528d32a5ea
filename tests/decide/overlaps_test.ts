import fc from "fast-check";
import assert from "node:assert/strict";
import { test } from "node:test";
import { overlapsOf } from "../../src/decide/overlaps.ts";
import { hardwareOf, scannedOf } from "../support/decisions.ts";

const winnersOf = (resources) => {
  const { losers } = overlapsOf(resources);
  const lost = new Set(
    [...losers.values()].flatMap((all) => [...all.keys()].map((m) => m.hardware)),
  );
  return resources.map(({ scan }) => scan.hardware.filter((hardware) => !lost.has(hardware)));
};
const minorsOf = ({ paths }) => paths[0].nodes.map(({ entry }) => entry.minor);

test("hardware loses just when a winner before it has one of its device files, and they cannot share", () => {
  const minors = fc.uniqueArray(fc.nat(7), { minLength: 1, maxLength: 2 });
  const shapes = fc.array(fc.tuple(minors, fc.constantFrom(1, 2)), { maxLength: 4 });
  fc.assert(
    fc.property(fc.array(shapes, { maxLength: 4 }), (all) => {
      const resources = all.map((own, i) =>
        scannedOf(`r${i}`, own.map((shape, j) => hardwareOf(`h${j}`, ...shape)))
      );
      const winners = winnersOf(resources), earlier = [];
      for (const [i, { scan }] of resources.entries()) {
        for (const hardware of scan.hardware) {
          const isTaken = earlier.some(([j, other]) =>
            minorsOf(other).some((minor) => minorsOf(hardware).includes(minor)) &&
            (i === j || other.count === 1 || hardware.count === 1)
          );
          assert.equal(winners[i].includes(hardware), !isTaken);
          if (!isTaken) earlier.push([i, hardware]);
        }
      }
    }),
    { seed: 7, numRuns: 300 },
  );
});

test("hardware that has not changed is not looked into again when another resource's has", () => {
  let looks = 0;
  const watched = new Proxy(hardwareOf("h", [0]), { get: (target, key) => (looks++, target[key]) });
  const first = scannedOf("a", [watched]);
  overlapsOf([first, scannedOf("b", [])]);
  looks = 0;
  overlapsOf([first, scannedOf("b", [hardwareOf("h", [1])])]);
  assert.equal(looks, 0);
});
