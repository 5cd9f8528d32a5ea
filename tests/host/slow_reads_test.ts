import assert from "node:assert/strict";
import { test } from "node:test";
import { setImmediate } from "node:timers/promises";
import { SlowReads } from "../../src/host/slow_reads.ts";
import { stringsRead } from "../../src/host/usb_strings.ts";

/** The clock of a process that is so slow that any timer is due by the event loop's next turn. */
const starved = {
  after(_ms, callback) {
    let isCancelled = false;
    setImmediate().then(() => isCancelled || callback());
    return () => isCancelled = true;
  },
};

test("a starved process waits for a device that answers, and gives up on one that does not", async () => {
  const readSlow = async (path) => {
    if (path.startsWith("/stuck")) await new Promise(() => {});
    for (let turn = 0; turn < 4; turn++) await setImmediate();
    return "A";
  };
  const reads = new SlowReads(starved), told = [];
  for (const name of ["/sound", "/stuck"]) {
    reads.start(name, stringsRead({ readSlow }, name, (s) => told.push(s.serial ?? s.unknown)));
  }
  await reads.finished(25, new AbortController().signal);
  assert.deepEqual(told, ["A", "it does not answer"]);
});
