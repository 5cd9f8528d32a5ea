import assert from "node:assert/strict";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { connect } from "node:net";
import { test } from "node:test";
import { Changes } from "../../src/core/changes.ts";
import { placesIn, RUNTIMES, start } from "../support/process.ts";
import { patience, temporaryFolder } from "../support/serving.ts";

for (const runtime of ["tsx", "deno"]) {
  test(`${runtime}: idle connections make room for a probe`, async () => {
    using folder = temporaryFolder();
    const config = `${folder.path}/c.yaml`;
    writeFileSync(config, "resources: {}");
    const flags = ["--config", config, ...placesIn(folder.path)];
    await using daemon = start([...RUNTIMES[runtime], ...flags, "--listen", "127.0.0.1:0"]);
    const { listen } = await daemon.logged(/Starting/);

    const idle = new Set(), changes = new Changes();
    for (let i = 0; i < 400; i++) {
      const socket = connect(+listen.split(":")[1], "127.0.0.1").on("error", () => {});
      idle.add(socket.resume().on("close", () => (idle.delete(socket), changes.notify())));
      await once(socket, "connect");
      if (i % 2 === 0) socket.write("GET /healthz HT");
    }
    assert.equal(
      await (await fetch(`http://${listen}/healthz`, { signal: patience() })).text(),
      "ok\n",
    );
    await changes.until(() => idle.size <= 128, patience());
    assert.ok(idle.size > 0, "they were closed by their timeout, not to make room");
  });
}
