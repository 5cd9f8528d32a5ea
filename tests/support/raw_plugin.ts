import {
  DevicePlugin,
  ListAndWatchResponseSchema,
  Registration,
} from "../../gen/deviceplugin/v1beta1/api_pb.ts";
import { Latest } from "../../src/core/changes.ts";
import { Client, encode, methodPath, unaryRoute } from "../../src/core/rpc.ts";
import { R } from "./serving.ts";

const node = (id) => ({ hostPath: `/dev/${id}`, containerPath: `/dev/${id}`, permissions: "rw" });

/** A plugin that does only as it is told, without the library's checks. */
export async function rawPlugin({ transport, pluginDirectory }, {
  socket = "raw.sock",
  resource = R,
  ids = ["a", "b"],
  options = {},
  answer = (asked) => ({ devices: asked.map(node) }),
  prefer = () => [],
  preStart = () => {},
  onStream = () => {},
} = {}) {
  const { method } = DevicePlugin;
  const calls = { streams: 0, allocate: 0, preStart: 0 }, lists = new Latest();
  const send = (ids, health = "Healthy") =>
    lists.set(
      encode(ListAndWatchResponseSchema, { devices: ids.map((id) => id.id ? id : { id, health }) }),
    );
  if (ids) send(ids);
  const listener = await transport.serve(`${pluginDirectory}/${socket}`, {
    ...unaryRoute(method.getDevicePluginOptions, () => options),
    ...unaryRoute(method.allocate, async ({ containerRequests: [{ devicesIds }] }) => {
      calls.allocate++;
      return { containerResponses: [await answer(devicesIds)] };
    }),
    ...unaryRoute(method.getPreferredAllocation, async ({ containerRequests: [question] }) => (
      { containerResponses: [{ deviceIds: await prefer(question) }] }
    )),
    ...unaryRoute(method.preStartContainer, async () => (calls.preStart++, await preStart(), {})),
    [methodPath(method.listAndWatch)]: {
      stream: (_, signal) => (calls.streams++, onStream(signal), lists.follow(signal)),
    },
  });
  const closing = new AbortController();
  const close = () => (closing.abort(), listener.close());
  async function register(changes = {}) {
    const client = new Client(transport.connect(`${pluginDirectory}/kubelet.sock`));
    const request = { version: "v1beta1", endpoint: socket, resourceName: resource, ...changes };
    await client.call(Registration.method.register, request, closing.signal)
      .finally(() => client.close());
  }
  return { calls, send, register, close, [Symbol.asyncDispose]: close };
}
