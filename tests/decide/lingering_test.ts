import assert from "node:assert/strict";
import { test } from "node:test";
import { MAX_IDS, MAX_MESSAGE_BYTES } from "../../src/core/protocol.ts";
import { overlapsOf } from "../../src/decide/overlaps.ts";
import { decideOffers, NO_DECISION } from "../../src/decide/snapshot.ts";
import { hardwareOf, scannedOf, specOf, times } from "../support/decisions.ts";

/** Has each of the batches of hardware come and go, and returns the names that are still listed. */
function lingering(batches, others = []) {
  const spec = specOf("r");
  let decision = NO_DECISION;
  for (const [now, batch] of batches.entries()) {
    for (const hardware of [batch, []]) {
      const resources = [scannedOf(spec, hardware), ...others];
      const inputs = {
        resources,
        overlaps: overlapsOf(resources),
        bindings: [],
        hostUses: new Map(),
      };
      decision = decideOffers(inputs, decision, now);
    }
  }
  return decision.snapshot.resources.get("r").offers.map(({ name }) => name);
}

test("only the newest 1,000 vanished devices are listed", () => {
  const batches = times(3, (batch) => times(500, (i) => hardwareOf(`${batch}-${i}`, [])));
  assert.deepEqual(lingering(batches), batches.slice(1).flat().map(({ name }) => name).sort());
});

test("the oldest vanished devices are dropped when IDs or bytes run out", () => {
  const few = times(3, (i) => [hardwareOf(`h${i}`, [], 10)]);
  const crowd = scannedOf("other", [hardwareOf("x", [], MAX_IDS - 25)]);
  assert.deepEqual(lingering(few, [crowd]), ["h1", "h2"]);
  const count = Math.floor(MAX_MESSAGE_BYTES / 200);
  const long = times(3, (i) => [hardwareOf(`${i}`.repeat(57), [], count)]);
  assert.deepEqual(lingering(long).map(([first]) => first), ["1", "2"]);
});
