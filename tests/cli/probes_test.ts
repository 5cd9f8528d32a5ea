import assert from "node:assert/strict";
import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import { connect } from "node:net";
import { test } from "node:test";
import { serveProbes } from "../../src/cli/probes.ts";
import { Changes } from "../../src/core/changes.ts";
import { eventually, placesIn, RUNTIMES, start } from "../support/process.ts";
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

/** Serves in this process, and counts the renderings of the metrics. */
async function startProbes() {
  const probes = { renderings: 0, dead: () => [], unready: () => ["é is late"] };
  const server = await serveProbes("127.0.0.1:0", {
    ...probes,
    metrics: () => `renderings ${++probes.renderings}\n`,
  });
  const port = +server.address.split(":")[1];
  return {
    probes,
    /** Sends the parts one by one, closes its own half, and gives all that comes back. */
    async send(...parts) {
      const socket = connect({ port, host: "127.0.0.1", noDelay: true }).on("error", () => {});
      let text = "";
      const closed = new Promise((resolve) => socket.on("close", resolve));
      socket.setEncoding("utf8").on("data", (chunk) => text += chunk);
      for (const part of parts) await new Promise((resolve) => socket.write(part, resolve));
      socket.end();
      await closed;
      return text;
    },
    [Symbol.asyncDispose]: () => server.close(),
  };
}

test("a connection gets one answer, however many requests it sends and however slowly", async () => {
  await using server = await startProbes();
  const request = "GET /readyz?verbose HTTP/1.1\r\nHost: node\r\n\r\n";
  const expected = "HTTP/1.1 503 Service Unavailable\r\n" +
    "Content-Type: text/plain; version=0.0.4; charset=utf-8\r\n" +
    "Content-Length: 11\r\nConnection: close\r\n\r\n";
  assert.equal(await server.send(request.repeat(100)), `${expected}é is late\n`);
  assert.equal(await server.send(...request), `${expected}é is late\n`);
  assert.equal(await server.send(request.replace("GET", "HEAD")), expected);
  assert.match(await server.send("GET /healthz HTTP/1.0\n\n"), /^HTTP\/1.1 200 OK[^]*\nok\n$/);
  assert.match(await server.send("GET /other HTTP/1.1\r\n\r\n"), /^HTTP\/1.1 404 /);
  assert.match(await server.send("\x16\x03\x01\n"), /^HTTP\/1.1 400 /);
  assert.equal(await server.send("GET /healthz"), "");
  assert.equal(await server.send(`GET /${"a".repeat(17_000)} HTTP/1.1\r\n\r\n`), "");
});

test("scrapes that come together share a rendering, and a later one gets a new one", async () => {
  await using server = await startProbes();
  const scrape = () => server.send("GET /metrics HTTP/1.1\r\n\r\n");
  for (const answer of await Promise.all(Array.from({ length: 100 }, scrape))) {
    assert.match(answer, /\nrenderings \d+\n$/);
  }
  const { renderings } = server.probes;
  assert.ok(renderings < 50, `${renderings} renderings`);
  assert.match(await scrape(), new RegExp(`renderings ${renderings + 1}\n$`));
});

/** Serves metrics of a megabyte, so that a client which does not read leaves most of them unsent. */
async function startLargeMetrics() {
  const body = "x".repeat(2 ** 20), sockets = [];
  const probes = { dead: () => [], unready: () => [], metrics: () => body };
  const server = await serveProbes("127.0.0.1:0", probes), port = +server.address.split(":")[1];
  return {
    body,
    async connectFrom(localAddress) {
      const socket = connect({ port, host: "127.0.0.1", localAddress }).on("error", () => {});
      sockets.push(socket);
      await once(socket, "connect");
      return socket;
    },
    /** How many bytes the kernel has for each of the server's sockets to send, closed ones included. */
    unsent: () =>
      readFileSync("/proc/net/tcp", "utf8").split("\n").slice(1, -1)
        .map((line) => line.trim().split(/[\s:]+/).map((field) => parseInt(field, 16)))
        .filter((fields) => fields[2] === port).map((fields) => fields[6]),
    [Symbol.asyncDispose]: () => (sockets.forEach((socket) => socket.destroy()), server.close()),
  };
}

const SCRAPE = "GET /metrics HTTP/1.1\r\n\r\n";

test("a client that floods the port loses its own connections, and not a scraper's", async () => {
  await using server = await startLargeMetrics();
  const scraper = await server.connectFrom("127.0.0.2");
  for (let i = 0; i < 200; i++) (await server.connectFrom("127.0.0.1")).write(SCRAPE);
  scraper.setEncoding("utf8").write(SCRAPE);
  let text = "";
  for await (const chunk of scraper) text += chunk;
  assert.ok(text.endsWith(`\r\n\r\n${server.body}`), `it got ${text.length} bytes`);
});

for (const send of ["write", "end"]) {
  test(`the kernel keeps no answer for a dropped client that does not read, after its ${send}`, async () => {
    await using server = await startLargeMetrics();
    for (let i = 0; i < 40; i++) (await server.connectFrom("127.0.0.1"))[send](SCRAPE);
    // Scrapes are answered in their order, so the others have their answers once this one has.
    const last = await server.connectFrom("127.0.0.2");
    await once(last.end(SCRAPE).resume(), "end");
    await eventually(() => {
      const kept = server.unsent().filter((bytes) => bytes > 0).length;
      assert.ok(kept > 0 && kept <= 8, `it keeps ${kept} answers`);
    });
  });
}
