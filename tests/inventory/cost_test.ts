import fc from "fast-check";
import assert from "node:assert/strict";
import { test } from "node:test";
import { MAX_IDS, MAX_MESSAGE_BYTES } from "../../src/core/protocol.ts";
import { difference } from "../../src/core/values.ts";
import { Offers } from "../../src/inventory/offers.ts";
import { Overlaps } from "../../src/inventory/overlaps.ts";

const specOf = (name, guarded = true) => ({ name, policy: { guarded, ids: "name" } });
const nodeOf = (minor) => ({ path: `/dev/n${minor}`, entry: { type: "char", major: 60, minor } });
const hardwareOf = (name, minors, count = 1) => ({
  name,
  count,
  paths: [{ nodes: minors.map(nodeOf) }],
});
const resourceOf = (order) => ({ spec: specOf(`r${order}`), order, scan: { hardware: [] } });
const matchesOf = ({ scan }) => scan.hardware.concat(scan.reserved ?? []);
const times = (length, make) => Array.from({ length }, (_, i) => make(i));

function rescan(overlaps, resource, scan) {
  const { removed, added } = difference(matchesOf(resource), matchesOf({ scan }));
  overlaps.update(resource, removed, added);
  resource.scan = scan;
}

test("Overlaps gives the same answers after any history as from scratch", () => {
  const minors = fc.uniqueArray(fc.nat(7), { minLength: 1, maxLength: 2 });
  const pool = fc.array(fc.tuple(minors, fc.constantFrom(1, 2)), { minLength: 4, maxLength: 4 });
  const step = fc.record({
    kind: fc.constantFrom("scan", "scan", "scan", "swap", "edit"),
    at: fc.nat(2),
    picks: fc.shuffledSubarray([0, 1, 2, 3]),
    ready: fc.nat(4),
    resolves: fc.boolean(),
  });
  const steps = fc.array(step, { maxLength: 40, size: "max" });
  fc.assert(
    fc.property(fc.tuple(pool, pool, pool), steps, (shapes, steps) => {
      const pools = shapes.map((pool) => pool.map((shape, i) => hardwareOf(`h${i}`, ...shape)));
      const overlaps = new Overlaps(), resources = times(3, resourceOf);
      const reasons = (of) => pools.map((pool) => pool.map((hardware) => of.whyLost(hardware)));
      for (const { kind, at, picks, ready, resolves } of steps) {
        const resource = resources[at], next = resources[(at + 1) % 3];
        if (kind === "swap") [resource.order, next.order] = [next.order, resource.order];
        if (kind === "edit") resource.spec = specOf(`r${at}`, !resource.spec.policy.guarded);
        if (kind === "scan") {
          const all = picks.map((i) => pools[at][i]);
          rescan(overlaps, resource, { hardware: all.slice(0, ready), reserved: all.slice(ready) });
        }
        if (!resolves) continue;
        const fresh = new Overlaps(), before = reasons(overlaps), changed = overlaps.resolve();
        for (const resource of resources) fresh.update(resource, [], matchesOf(resource));
        fresh.resolve();
        const after = reasons(fresh);
        assert.deepEqual(reasons(overlaps), after);
        assert.deepEqual(
          resources.map((resource) => changed.some((match) => match.resource === resource)),
          after.map((now, i) => now.some((reason, j) => reason !== before[i][j])),
        );
      }
    }),
    { seed: 7, numRuns: 300 },
  );
});

test("Overlaps looks only at the hardware that shares nodes with what changed", () => {
  const overlaps = new Overlaps(), [a, b, lone] = times(3, resourceOf), seen = new Set();
  const watched = (minor) =>
    new Proxy(hardwareOf(`h${minor}`, [minor]), {
      get: (hardware, key) => (seen.add(minor), hardware[key]),
    });
  const looksAt = (resource, hardware) => {
    seen.clear();
    rescan(overlaps, resource, { hardware });
    overlaps.resolve();
    return [...seen];
  };
  for (const resource of [a, b]) looksAt(resource, times(100, watched));
  assert.deepEqual(looksAt(lone, [watched(100)]), [100]);
  assert.deepEqual(looksAt(a, a.scan.hardware.slice(1, -1)), [0, 99]);
  assert.equal(b.scan.hardware.filter((hardware) => overlaps.whyLost(hardware)).length, 98);
});

/** Has each of the batches of hardware come and go, and returns the names that are still listed. */
function lingering(batches, usage) {
  const offers = new Offers(usage), spec = specOf("r");
  for (const [now, batch] of batches.entries()) {
    const all = batch.map((hardware) => offers.of(spec, hardware));
    offers.update({ removed: [], added: all }, [], now);
    offers.update({ removed: all, added: [] }, [], now);
  }
  assert.equal(usage.lingering, offers.all.reduce((sum, { ids }) => sum + ids.length, 0));
  return offers.all.map(({ name }) => name);
}

test("Offers lists only the newest 1,000 vanished devices", () => {
  const batches = times(3, (batch) => times(500, (i) => hardwareOf(`${batch}-${i}`, [])));
  assert.deepEqual(
    lingering(batches, { ids: 0, lingering: 0 }),
    batches.slice(1).flat().map(({ name }) => name).sort(),
  );
});

test("Offers drops the oldest vanished devices when IDs or bytes run out", () => {
  const few = times(3, (i) => [hardwareOf(`h${i}`, [], 10)]);
  assert.deepEqual(lingering(few, { ids: MAX_IDS - 25, lingering: 0 }), ["h1", "h2"]);
  const count = Math.floor(MAX_MESSAGE_BYTES / 200);
  const long = times(3, (i) => [hardwareOf(`${i}`.repeat(57), [], count)]);
  assert.deepEqual(lingering(long, { ids: 0, lingering: 0 }).map(([first]) => first), ["1", "2"]);
});
