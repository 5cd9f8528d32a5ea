import assert from "node:assert/strict";
import { test } from "node:test";
import { startKubelet } from "nodeplug/testing";
import { type Card, type Driver, serveCards } from "./accelerators.ts";

test("cards are chosen, reset and watched, through a failed poll and a new model", async () => {
  const card = (serial: string, model: string, celsius: number): Card => ({
    serial,
    model,
    celsius,
    node: `/dev/acc-${serial}`,
  });
  let cards: Card[] | undefined = [card("a", "x1", 70), card("b", "x1", 40)];
  const resets: string[] = [];
  const driver: Driver = {
    cards: () => cards ? Promise.resolve(cards) : Promise.reject(new Error("The driver is busy")),
    reset: (serial) => Promise.resolve(void resets.push(serial)),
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

    cards = undefined;
    await kubelet.waitFor("example.com/x1", { unhealthy: ["a", "b"] });

    cards = [card("b", "x1", 40), card("c", "X1 Pro", 40)];
    await kubelet.waitFor("example.com/x1-pro", { healthy: ["c"] });
    await kubelet.waitFor("example.com/x1", { healthy: ["b"], unhealthy: ["a"], registrations: 1 });
  } finally {
    stop.abort();
    await done;
  }
});
