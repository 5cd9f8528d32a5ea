import assert from "node:assert/strict";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";
import { createNodeTransport } from "../../src/adapters/node/transport.ts";
import { systemClock } from "../../src/core/clock.ts";
import { withReleaseLock } from "../../src/hooks/release_lock.ts";

test("on real sockets, a second release of a device begins only when the first has ended", async (t) => {
  const pluginDirectory = mkdtempSync(join(tmpdir(), "np-"));
  t.after(() => rmSync(pluginDirectory, { recursive: true }));
  const steps = [], transport = createNodeTransport(), { signal } = new AbortController();
  const logger = { warn: (_, { reason }) => assert.fail(reason) };
  const lock = (transport, work) =>
    withReleaseLock({ pluginDirectory, transport, clock: systemClock, logger }, {
      key: "k",
      signal,
    }, work);

  let second;
  await lock(transport, async () => {
    await new Promise((onWaiting) => {
      const attach = (path) => transport.attach(path).finally(onWaiting);
      second = lock({ ...transport, attach }, () => void steps.push("second"));
    });
    steps.push("first");
  });
  await second;
  assert.deepEqual(steps, ["first", "second"]);
});
