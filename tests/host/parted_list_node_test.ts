import assert from "node:assert/strict";
import { test } from "node:test";
import { setImmediate } from "node:timers/promises";
import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";
import { PartedList } from "../../src/host/parted_list.ts";
import { Reader } from "../../src/host/readers.ts";

test("a list keeps nothing of the parts that it has replaced", async () => {
  const list = new PartedList(new Reader(() => {})), results = [];
  const names = Array.from({ length: 20 }, (_, i) => `n${10 + i}`);
  const track = (reader, work) => (reader.stale = false, work());
  const read = () => (results.push(new WeakRef({})), results.at(-1).deref());
  let current;
  for (let i = 0; i < 100; i++) current = list.read(names.slice(i % 2), read, track);
  await setImmediate(); // A WeakRef holds its target until the end of the turn.
  setFlagsFromString("--expose-gc");
  runInNewContext("gc()");
  assert.equal(results.filter((result) => result.deref()).length, current.length);
  list.release();
});
