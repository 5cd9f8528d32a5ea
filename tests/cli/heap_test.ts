import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { HEAP_FLAGS } from "../../src/cli/heap.ts";
import { ROOT } from "../support/process.ts";

test("the daemon's Deno task has the heap flags that it sets for itself on Node", () => {
  const { tasks } = JSON.parse(readFileSync(`${ROOT}/deno.json`, "utf8"));
  assert.deepEqual(/--v8-flags=(\S+)/.exec(tasks.nodeplug)?.[1].split(","), HEAP_FLAGS);
});
