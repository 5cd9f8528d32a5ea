import fc from "fast-check";
import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { test } from "node:test";
import { createNodeTransport } from "../../mod.ts";
import { AuthorityRewriter } from "../../src/adapters/node/authority_rewriter.ts";
import { abortable } from "../../src/core/waiting.ts";
import { deferred, patience, temporaryFolder } from "../support/serving.ts";
import {
  CONTINUATION,
  createEncoder,
  END_HEADERS,
  END_STREAM,
  frame,
  HEADERS,
  join,
  message,
  OPENING,
  PADDED,
  PING,
  PRIORITY,
  rawClient,
  request,
} from "./raw_client.ts";

const ECHO = "/t.T/Echo", SOCKET = "/var/lib/kubelet/device-plugins/kubelet.sock";
const echo = { [ECHO]: { unary: (request) => Promise.resolve(request) } };

const call = (stream, block, text = "hi") =>
  join(frame(HEADERS, END_HEADERS, stream, block), message(stream, text));

function scenario(behaviour, body) {
  test(`a socket for any authority ${behaviour}`, async () => {
    using folder = temporaryFolder();
    const transport = createNodeTransport(), open = [];
    const serve = async (routes, options = { anyAuthority: true }) => {
      const path = `${folder.path}/${open.length}.sock`;
      const listener = await transport.serve(path, routes, options);
      open.push(listener);
      return { path, listener };
    };
    try {
      const { path } = await serve(echo);
      using client = await rawClient(path);
      await body({ transport, path, client, serve });
    } finally {
      for (const listener of open) await listener.close();
    }
  });
}

scenario("takes a Huffman-coded path, and again from the dynamic table", async ({ client }) => {
  const [first, second] = [1, 2].map(() => client.encode(request(ECHO, SOCKET)));
  assert.ok(!first.includes("kubelet") && first.length > 50, "The path is Huffman-coded");
  assert.equal(second.length, 6, "Each header is an index");
  await client.send(OPENING, call(1, first, "one"));
  assert.equal(await client.answer(1), "one");
  await client.send(call(3, second, "two"));
  assert.equal(await client.answer(3), "two");
});

scenario("takes one that is empty, absent, of any bytes or given as host", async ({ client }) => {
  const everyByte = String.fromCharCode(...Array(256).keys());
  const requests = [
    ...["", undefined, "localhost", `unix://${SOCKET}`, "a%2Fb", everyByte].map((authority) =>
      request(ECHO, authority)
    ),
    request(ECHO, undefined, { host: SOCKET }),
    request(ECHO, SOCKET, { "x-empty": "" }),
  ];
  await client.send(OPENING);
  for (const [i, headers] of requests.entries()) {
    await client.send(call(2 * i + 1, client.encode(headers)));
    assert.equal(await client.answer(2 * i + 1), "hi", JSON.stringify(headers));
  }
});

scenario(
  "takes padding, priority and CONTINUATION frames, a byte at a time",
  async ({ client }) => {
    const block = client.encode(request(ECHO, SOCKET));
    const bytes = join(
      OPENING,
      frame(HEADERS, PADDED | PRIORITY, 1, [3], [0, 0, 0, 0, 15], block.subarray(0, 20), [0, 0, 0]),
      frame(CONTINUATION, 0, 1),
      frame(CONTINUATION, END_HEADERS, 1, block.subarray(20)),
      message(1, "hi"),
    );
    for (const byte of bytes) await client.send([byte]);
    assert.equal(await client.answer(1), "hi");
  },
);

scenario("follows the dynamic table through evictions and size updates", async ({ client }) => {
  await client.send(OPENING);
  let stream = -1;
  const works = async (
    block,
  ) => (await client.send(call(stream += 2, block)), client.answer(stream));
  for (let i = 0; i < 40; i++) {
    const block = client.encode(request(ECHO, SOCKET, { "x-trace": `${i}`.repeat(300) }));
    assert.equal(await works(block), "hi");
  }
  // The table is emptied and restored to 4,096 bytes, so a new client's encoder fits it.
  const emptied = [0x20, 0x3f, 0xe1, 0x1f], fresh = createEncoder();
  assert.equal(await works(join(emptied, fresh(request(ECHO, SOCKET)))), "hi");
  assert.equal(await works(fresh(request(ECHO, SOCKET))), "hi");
  assert.equal(await works(join(emptied, fresh(request(ECHO, SOCKET)))), "(closed)");
});

scenario("takes headers that outgrow a frame once decoded, and trailers", async ({ client }) => {
  const block = client.encode(request(ECHO, SOCKET, { "x-long": "a".repeat(20_000) }));
  const trailers = frame(HEADERS, END_HEADERS | END_STREAM, 1, client.encode({ "x-last": "1" }));
  await client.send(OPENING, frame(HEADERS, END_HEADERS, 1, block), message(1, "hi", 0), trailers);
  assert.equal(await client.answer(1), "hi");
});

scenario("answers from its own routes, whatever the authority", async ({ path, serve }) => {
  const say = (text) => ({ [ECHO]: { unary: () => Promise.resolve(Buffer.from(text)) } });
  using other = await rawClient((await serve(say("other"))).path);
  using plain = await rawClient((await serve(say("plain"), {})).path);
  using first = await rawClient(path);
  for (const [client, expected] of [[other, "other"], [plain, "plain"], [first, "hi"]]) {
    await client.send(OPENING);
    // Connections are told apart by small numbers.
    for (let i = 0; i < 50; i++) {
      await client.send(call(2 * i + 1, client.encode(request(ECHO, `${i}`))));
      assert.equal(await client.answer(2 * i + 1), expected);
    }
  }
});

scenario("carries large messages and many calls at once", async ({ transport, path }) => {
  const channel = transport.connect(path);
  const requests = [3_000_000, ...Array(100).keys()].map((size) => Buffer.alloc(size, size));
  try {
    const answers = await Promise.all(
      requests.map((bytes) => channel.unary(ECHO, bytes, patience())),
    );
    assert.ok(answers.every((answer, i) => requests[i].equals(answer)));
  } finally {
    channel.close();
  }
});

for (const side of ["client", "listener"]) {
  scenario(`ends a call when the ${side} hangs up`, async ({ serve }) => {
    const served = deferred(), forever = (signal) => abortable(new Promise(() => {}), signal);
    const { path, listener } = await serve({
      [ECHO]: { unary: (_, signal) => (served.resolve({ signal }), forever(signal)) },
    });
    using client = await rawClient(path);
    await client.send(OPENING, call(1, client.encode(request(ECHO, SOCKET))));
    const { signal } = await served.promise;
    await (side === "client" ? client.hangUp() : listener.close());
    await abortable(forever(signal).catch(() => {}), patience());
    await client.closed();
  });
}

const opened = (...frames) => join(OPENING, ...frames);
const whole = (...block) => opened(frame(HEADERS, END_HEADERS, 1, ...block));
const unfinished = (...frames) => opened(frame(HEADERS, 0, 1, [0x83]), ...frames);
const MALFORMED = {
  "HTTP/1": "GET / HTTP/1.1\r\nHost: localhost\r\n\r\n",
  "the start of a frame that is too long": opened([0xff, 0xff, 0xff, 0, 0, 0, 0, 0, 1]),
  "more padding than payload": opened(frame(HEADERS, END_HEADERS | PADDED, 1, [9, 0x83])),
  "half a priority": opened(frame(HEADERS, END_HEADERS | PRIORITY, 1, [0, 0])),
  "an index beyond the table": whole([0xff, 0x10]),
  "half a number": whole([0xff, 0x80]),
  "half a string": whole([0x01, 0x09, 0x61]),
  "bad Huffman coding": whole([0x01, 0x84, 0xff, 0xff, 0xff, 0xff]),
  "a table above the agreed size": whole([0x3f, 0xe2, 0x1f]),
  "a few bytes that decode to megabytes": whole(
    [0x41, 0x7f, 0x81, 0x1e],
    "a".repeat(3968),
    Buffer.alloc(9000, 0xbe),
  ),
  "another frame within a block": unfinished(frame(PING, 0, 0, Buffer.alloc(8))),
  "another stream within a block": unfinished(frame(CONTINUATION, END_HEADERS, 3)),
  "a block with no end": unfinished(
    ...Array(5).fill(frame(CONTINUATION, 0, 1, Buffer.alloc(16_000))),
  ),
  "a run of empty frames": unfinished(...Array(8000).fill(frame(CONTINUATION, 0, 1))),
};

for (const [what, bytes] of Object.entries(MALFORMED)) {
  scenario(`drops only the client that sends ${what}`, async ({ path, client }) => {
    await client.send(OPENING);
    using malformed = await rawClient(path);
    await malformed.send(bytes);
    await malformed.closed();
    await client.send(call(1, client.encode(request(ECHO, SOCKET))));
    assert.equal(await client.answer(1), "hi");
  });
}

test("AuthorityRewriter gives the same bytes wherever its input is cut", () => {
  const encode = createEncoder();
  const input = opened(...[1, 3].map((stream) => call(stream, encode(request(ECHO, SOCKET)))));
  const rewrite = (cuts) => {
    const rewriter = new AuthorityRewriter("given"), output = [];
    for (const [i, end] of [...cuts, input.length].entries()) {
      rewriter.write(input.subarray(cuts[i - 1] ?? 0, end));
      for (let bytes; (bytes = rewriter.read());) output.push(bytes);
    }
    return join(...output).toString("latin1");
  };
  const expected = rewrite([]);
  assert.equal(expected.match(/:authority.given/g).length, 2);
  fc.assert(
    fc.property(
      fc.array(fc.nat(input.length)),
      (cuts) => rewrite(cuts.sort((a, b) => a - b)) === expected,
    ),
  );
});
