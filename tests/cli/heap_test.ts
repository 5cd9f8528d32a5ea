import { constants, PerformanceObserver } from "node:perf_hooks";
import { test } from "node:test";
import { setImmediate } from "node:timers/promises";
import { createNodeTransport } from "../../mod.ts";
import { keepHeapSmall } from "../../src/cli/heap.ts";
import { isServed } from "../../src/core/transport.ts";
import { patience, temporaryFolder } from "../support/serving.ts";

test("closed connections are collected before more are accepted", async () => {
  using folder = temporaryFolder();
  const transport = createNodeTransport(), path = `${folder.path}/s.sock`, signal = patience();
  let collected = false;
  const observer = new PerformanceObserver((list) => {
    collected ||= list.getEntries()
      .some(({ detail }) => detail.flags & constants.NODE_PERFORMANCE_GC_FLAGS_FORCED);
  });
  observer.observe({ type: "gc" });
  keepHeapSmall();
  const listener = await transport.serve(path, {});
  try {
    while (!collected) {
      signal.throwIfAborted();
      await isServed(transport, path);
      await setImmediate();
    }
  } finally {
    observer.disconnect();
    await listener.close();
  }
});
