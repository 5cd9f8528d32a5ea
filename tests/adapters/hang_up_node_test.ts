import assert from "node:assert/strict";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import http2 from "node:http2";
import { connect } from "node:net";
import { test } from "node:test";
import { ROOT, RUNTIMES, start } from "../support/process.ts";
import { patience, temporaryFolder } from "../support/serving.ts";

const HEADERS = {
  ":method": "POST",
  ":path": "/t.T/Echo",
  "content-type": "application/grpc",
  te: "trailers",
};
const EMPTY_MESSAGE = new Uint8Array(5);

const SERVER = `
  import { createNodeTransport } from "${ROOT}/mod.ts";
  await createNodeTransport().serve(Deno.args[0], { "/t.T/Echo": { unary: async (r) => r } });
  console.log('{ "msg": "Serving" }');`;

/** Makes `calls` calls on a new connection, and then closes it with a GOAWAY frame. */
async function callAndHangUp(path, calls) {
  const session = http2.connect("http://localhost", { createConnection: () => connect(path) });
  for (let i = 0; i < calls; i++) {
    const call = session.request(HEADERS).end(EMPTY_MESSAGE).resume();
    await once(call, "close", { signal: patience() });
  }
  session.close();
  await once(session, "close", { signal: patience() });
}

// Deno aborts here from 2.9.4, so this test tells when the pinned version can move. The abort depends
// on what is in the server's memory and hits about half of all new processes, so several are tried.
test("a server on Deno survives a client that hangs up after 300 calls", async () => {
  using folder = temporaryFolder();
  const script = `${folder.path}/server.mjs`;
  const deno = [...RUNTIMES.deno.slice(0, -1), "--config", `${ROOT}/deno.json`];
  writeFileSync(script, SERVER);
  for (let round = 0; round < 6; round++) {
    const path = `${folder.path}/${round}.sock`;
    await using server = start([...deno, script, path]);
    await server.logged(/Serving/);
    await callAndHangUp(path, 300);
    await callAndHangUp(path, 1);
    await server.stop("SIGTERM");
    assert.equal(server.child.signalCode, "SIGTERM");
  }
});
