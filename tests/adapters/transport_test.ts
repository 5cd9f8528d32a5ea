import assert from "node:assert/strict";
import { test } from "node:test";
import { createNodeTransport, RpcError } from "../../mod.ts";
import { Changes } from "../../src/core/changes.ts";
import { abortable } from "../../src/core/waiting.ts";
import { createMemoryTransport } from "../../testing.ts";
import { deferred, patience, temporaryFolder } from "../support/serving.ts";

const bytes = (...values) => new Uint8Array(values);
const echo = { "/t.T/Echo": { unary: (request) => Promise.resolve(request) } };
const forever = (signal) => abortable(new Promise(() => {}), signal);
const aborted = (signal) => forever(signal).catch(() => {});

for (
  const [adapter, create] of [["node", createNodeTransport], ["memory", createMemoryTransport]]
) {
  const contract = (behaviour, body) =>
    test(`the ${adapter} transport ${behaviour}`, async () => {
      using folder = temporaryFolder();
      const transport = create(), directory = `${folder.path}/a`, path = `${directory}/s.sock`;
      transport.makeDirectory(directory);
      const open = [];
      const start = async (routes) => {
        open.push(await transport.serve(path, routes), transport.connect(path));
        return { listener: open.at(-2), channel: open.at(-1) };
      };
      try {
        await body({ transport, directory, path, start });
      } finally {
        for (const thing of open) await thing.close();
      }
    });

  contract("carries answers and errors", async ({ start }) => {
    const { channel } = await start({
      ...echo,
      "/t.T/Coded": { unary: () => Promise.reject(new RpcError(5, "Näh")) },
      "/t.T/Plain": { unary: () => Promise.reject(new Error("Oops")) },
    });
    const call = (name, ...request) => channel.unary(`/t.T/${name}`, bytes(...request), patience());
    assert.deepEqual([...await call("Echo", 1, 2)], [1, 2]);
    assert.deepEqual([...await call("Echo")], []);
    await assert.rejects(call("Coded"), { name: "RpcError", code: 5, message: "Näh" });
    await assert.rejects(call("Plain"), { code: 2, message: "Oops" });
    await assert.rejects(call("Missing"), { code: 12 });
  });

  contract("answers on each socket from its own routes", async ({ transport, path, start }) => {
    const { channel } = await start({ ...echo, "/t.T/First": echo["/t.T/Echo"] });
    const second = await transport.serve(`${path}2`, {
      "/t.T/Echo": {
        async *stream() {
          yield* [bytes(2), bytes(3)];
        },
      },
    });
    const other = transport.connect(`${path}2`), seen = [];
    try {
      for await (const [i] of other.stream("/t.T/Echo", bytes(), patience())) seen.push(i);
      await assert.rejects(other.unary("/t.T/First", bytes(), patience()), { code: 12 });
    } finally {
      other.close();
      await second.close();
    }
    assert.deepEqual([...await channel.unary("/t.T/Echo", bytes(1), patience()), ...seen], [
      1,
      2,
      3,
    ]);
  });

  contract("delivers a stream in order, and all of it unless it fails", async ({ start }) => {
    const { channel } = await start({
      "/t.T/Count": {
        async *stream([fail]) {
          for (let i = 0; i < 50; i++) yield bytes(i);
          if (fail) throw new RpcError(9, "Late");
        },
      },
    });
    for (const fail of [0, 1]) {
      const seen = [];
      const read = async () => {
        for await (const [i] of channel.stream("/t.T/Count", bytes(fail), patience())) seen.push(i);
      };
      await (fail ? assert.rejects(read, { code: 9 }) : read());
      assert.deepEqual(seen, [...Array(fail ? seen.length : 50).keys()]);
    }
  });

  for (const how of ["an abort", "the channel's close", "the listener's close"]) {
    contract(`ends both sides of a stream at ${how}`, async ({ start }) => {
      const served = deferred(), stop = new AbortController();
      const { channel, listener } = await start({
        "/t.T/Hold": {
          async *stream(_, signal) {
            served.resolve({ signal });
            yield bytes(1);
            await forever(signal);
          },
        },
      });
      await assert.rejects(async () => {
        for await (const _ of channel.stream("/t.T/Hold", bytes(), stop.signal)) {
          if (how === "an abort") stop.abort(new Error("Mine"));
          else await (how === "the channel's close" ? channel : listener).close();
        }
      }, how === "an abort" ? /Mine/ : RpcError);
      await aborted((await served.promise).signal);
    });
  }

  contract("tells a unary handler that its caller has gone", async ({ start }) => {
    const served = deferred(), stop = new AbortController();
    const { channel } = await start({
      "/t.T/Hang": { unary: (_, signal) => (served.resolve({ signal }), forever(signal)) },
    });
    const refused = assert.rejects(channel.unary("/t.T/Hang", bytes(), stop.signal), /Mine/);
    const { signal } = await served.promise;
    stop.abort(new Error("Mine"));
    await Promise.all([refused, aborted(signal)]);
  });

  contract("refuses a message above 4 MiB", async ({ start }) => {
    const of = (size) => ({ unary: () => Promise.resolve(new Uint8Array(size)) });
    const { channel } = await start({ "/t.T/Fits": of(2 ** 22), "/t.T/Over": of(2 ** 22 + 1) });
    assert.equal((await channel.unary("/t.T/Fits", bytes(), patience())).length, 2 ** 22);
    await assert.rejects(channel.unary("/t.T/Over", bytes(), patience()), { code: 8 });
  });

  contract("survives a hang-up after 500 calls", async ({ transport, path, start }) => {
    const { channel } = await start(echo), busy = transport.connect(path);
    for (let i = 0; i < 500; i++) {
      await busy.unary("/t.T/Echo", bytes(i), new AbortController().signal);
    }
    busy.close();
    assert.deepEqual([...await channel.unary("/t.T/Echo", bytes(7), patience())], [7]);
  });

  contract(
    "refuses a path that is taken, too long or has no directory",
    async ({ transport, directory, path, start }) => {
      await start(echo);
      await assert.rejects(transport.serve(path, {}), /in use/);
      assert.deepEqual(transport.sockets(directory), ["s.sock"]);
      await assert.rejects(
        transport.serve(`${directory}/${"x".repeat(100)}`, {}),
        /longer than 107/,
      );
      await assert.rejects(transport.serve(`${directory}/no/s.sock`, {}), /does not exist/);
    },
  );

  contract(
    "shows a socket while it is served, and tells when its server goes",
    async ({ transport, directory, path, start }) => {
      assert.deepEqual([await transport.attach(path), transport.stamp(path)], [
        undefined,
        undefined,
      ]);
      const { listener, channel } = await start(echo);
      assert.deepEqual(transport.sockets(directory), ["s.sock"]);
      assert.ok(transport.stamp(path));
      const { closed } = await transport.attach(path);
      await listener.close();
      await closed;
      assert.deepEqual([transport.sockets(directory), transport.sockets(`${directory}/no`)], [
        [],
        [],
      ]);
      await assert.rejects(channel.unary("/t.T/Echo", bytes(), patience()), { code: 14 });
    },
  );

  contract("keeps connections to a socket that is removed", async ({ transport, path, start }) => {
    const { channel } = await start(echo);
    await channel.unary("/t.T/Echo", bytes(), patience());
    transport.remove(path);
    transport.remove(path);
    assert.equal(await transport.attach(path), undefined);
    assert.deepEqual([...await channel.unary("/t.T/Echo", bytes(1), patience())], [1]);
  });

  contract(
    "reports sockets in a directory that is made later",
    async ({ transport, directory }) => {
      const changes = new Changes(), names = [], later = `${directory}/b/c`;
      const stop = transport.watch(later, (name) => (names.push(name), changes.notify()));
      transport.makeDirectory(later);
      await changes.until(() => names.includes(undefined), patience());
      names.length = 0;
      const listener = await transport.serve(`${later}/n.sock`, {});
      await changes.until(() => names.length > 0, patience());
      stop();
      await listener.close();
      assert.ok(names.every((name) => name === "n.sock" || name === undefined));
    },
  );
}
