import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { test } from "node:test";
import { run, RUNTIMES } from "../support/process.ts";
import { temporaryFolder } from "../support/serving.ts";

/** Accepts and closes 100 connections, and prints how many of their sockets outlive a collection. */
const SERVER = `
  import { once } from "node:events";
  import { connect, createServer } from "node:net";
  import { setTimeout } from "node:timers/promises";
  const server = createServer(), sockets = [];
  await once(server.listen(0, "127.0.0.1"), "listening");
  for (let i = 0; i < 100; i++) {
    const client = connect(server.address().port, "127.0.0.1").resume();
    const [socket] = await once(server, "connection");
    sockets.push(new WeakRef(socket));
    await Promise.all([once(socket.resume().end(), "close"), once(client, "close")]);
  }
  server.close();
  await setTimeout(0); // A WeakRef holds its target until the end of the turn.
  gc();
  console.log(sockets.filter((socket) => socket.deref()).length);`;

// Before 2.9.3 Deno keeps every socket that it has read from, so each probe and scrape makes the daemon
// grow. This test and hang_up_node_test.ts tell which versions can be pinned.
test("Deno frees the socket of a connection that has closed", async () => {
  using folder = temporaryFolder();
  const script = `${folder.path}/server.mjs`;
  writeFileSync(script, SERVER);
  const deno = [...RUNTIMES.deno.slice(0, -1), "--v8-flags=--expose-gc"];
  const { code, stdout, stderr } = await run([...deno, script], { env: { NO_COLOR: "1" } });
  assert.equal(code, 0, stderr);
  // The last few may still be in a variable.
  assert.ok(parseInt(stdout) < 10, `${stdout} of 100 sockets were kept`);
});
