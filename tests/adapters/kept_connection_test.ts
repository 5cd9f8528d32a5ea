// Deno never frees an HTTP/2 session, so the daemon must not open one for each question.
import assert from "node:assert/strict";
import { test } from "node:test";
import { PodResourcesLister } from "../../gen/podresources/v1/api_pb.ts";
import { keepChannels } from "../../src/adapters/node/grpc_kept_channels.ts";
import { createNodeTransport } from "../../src/adapters/node/transport.ts";
import { systemClock } from "../../src/core/clock.ts";
import { Code, RpcError } from "../../src/core/errors.ts";
import { unaryRoute } from "../../src/core/rpc.ts";
import { holderSource } from "../../src/kube/pod_resources.ts";
import { temporaryFolder } from "../support/serving.ts";

/** A socket for pod resources, and a transport that counts the channels that are opened to it. */
function node() {
  const folder = temporaryFolder(), podResourcesSocket = `${folder.path}/kubelet.sock`;
  const real = createNodeTransport(), channels = { opened: 0, closed: 0 };
  const connect = (path) => {
    const channel = real.connect(path);
    channels.opened++;
    return { ...channel, close: () => (channels.closed++, channel.close()) };
  };
  const transport = { ...real, connect, keptChannel: keepChannels({ ...real, connect }) };
  const places = { transport, clock: systemClock, podResourcesSocket };
  return {
    ...folder,
    channels,
    source: (more = {}) => holderSource({ ...places, ...more }),
    removeSocket: () => real.remove(podResourcesSocket),
    /** Serves a kubelet that lists one pod, whose name `podName` gives. */
    async kubelet(podName) {
      const containers = [{
        name: "main",
        devices: [{ resourceName: "t.io/a", deviceIds: ["0"] }],
      }];
      const list = () => ({ podResources: [{ name: podName(), containers }] });
      const routes = unaryRoute(PodResourcesLister.method.list, list);
      const { close } = await real.serve(podResourcesSocket, routes);
      return { close, [Symbol.asyncDispose]: close };
    },
  };
}

const podOf = async (source) => (await source.list())[0].pod;

test("every part of the daemon asks on one connection, which outlasts a refused call", async () => {
  using host = node();
  let isLimited = false;
  await using _ = await host.kubelet(() => {
    if (isLimited) throw new RpcError(Code.ResourceExhausted, "rejected by rate limit");
    return "a";
  });
  const [first, second] = [host.source(), host.source()];
  assert.deepEqual(await Promise.all([podOf(first), second.claimUsers()]), ["a", []]);
  isLimited = true;
  await assert.rejects(first.list(), /rate limit/);
  isLimited = false;
  assert.equal(await podOf(second), "a");
  assert.deepEqual(host.channels, { opened: 1, closed: 0 });
});

test("a kubelet that is back is heard at the first question", async () => {
  using host = node();
  const source = host.source(), old = await host.kubelet(() => "old");
  assert.equal(await podOf(source), "old");
  await old.close();
  for (let i = 0; i < 3; i++) await assert.rejects(source.list(), { code: Code.Unavailable });
  await using _ = await host.kubelet(() => "new");
  assert.equal(await podOf(source), "new");
  assert.equal(host.channels.opened - host.channels.closed, 1);
});

test("a new kubelet is asked although the old one still answers", async () => {
  using host = node();
  const source = host.source();
  await using _old = await host.kubelet(() => "old");
  assert.equal(await podOf(source), "old");
  host.removeSocket();
  await using _new = await host.kubelet(() => "new");
  assert.equal(await podOf(source), "new");
  assert.deepEqual(host.channels, { opened: 2, closed: 1 });
});

test("the transport for unix sockets keeps a connection", async () => {
  using host = node();
  await using _ = await host.kubelet(() => "a");
  const connect = () => assert.fail("It opened a channel for one call");
  assert.equal(await podOf(host.source({ transport: { ...createNodeTransport(), connect } })), "a");
});
