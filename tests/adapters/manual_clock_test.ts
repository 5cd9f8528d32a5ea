import assert from "node:assert/strict";
import { test } from "node:test";
import { ManualClock } from "../../testing.ts";

test("what a timer starts in memory finishes before the next timer fires", async () => {
  const clock = new ManualClock(), events = [], expected = [];
  for (let timer = 0; timer < 200; timer++) {
    clock.after(timer, async () => {
      events.push(`start ${timer}`);
      for (let step = 0; step < 500; step++) await undefined;
      events.push(`end ${timer} at ${clock.now()}`);
    });
    expected.push(`start ${timer}`, `end ${timer} at ${timer}`);
  }
  await clock.advance(200);
  assert.deepEqual(events, expected);
});

test("advancing waits for no real timer", async () => {
  const clock = new ManualClock(), { setTimeout } = globalThis;
  let fired = false;
  clock.after(1000, () => fired = true);
  globalThis.setTimeout = () => assert.fail("a real timer was set");
  try {
    await clock.advance(1000);
  } finally {
    globalThis.setTimeout = setTimeout;
  }
  assert.ok(fired);
});
