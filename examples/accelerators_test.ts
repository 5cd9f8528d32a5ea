import assert from "node:assert/strict";
import { test } from "node:test";
import { startKubelet } from "nodeplug/testing";
import { serveCards } from "./accelerators.ts";

test("cards are chosen, reset and watched, and models come and go", async () => {
  const card = (serial, model, celsius) => ({ serial, model, celsius, node: `/dev/acc-${serial}` });
  let cards = [card("a", "x1", 70), card("b", "x1", 40)];
  const resets = [];
  const driver = {
    cards: () => Promise.resolve(cards),
    reset: (serial) => Promise.resolve(resets.push(serial)),
  };

  await using kubelet = await startKubelet();
  const stop = new AbortController();
  const done = serveCards(driver, { transport: kubelet.transport, signal: stop.signal, pollMs: 1 });
  try {
    await kubelet.waitFor("example.com/x1", { allocatable: 2 });
    const pod = await kubelet.admit({ "example.com/x1": 1 });
    await pod.restartContainer();
    assert.deepEqual([pod.env, resets], [{ CARDS: "b" }, ["b", "b"]]);

    cards = [card("a", "x1", 99), card("b", "x1", 40)];
    await kubelet.waitFor("example.com/x1", { unhealthy: ["a"] });

    cards = [card("c", "x2", 40)];
    await kubelet.waitFor("example.com/x2", { healthy: ["c"] });
    await kubelet.waitFor("example.com/x1", { connected: false });
  } finally {
    stop.abort();
    await done;
  }
});
