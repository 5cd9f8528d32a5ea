import assert from "node:assert/strict";
import { test } from "node:test";
import { startKubelet } from "../../testing.ts";
import { run } from "../support/process.ts";
import { devices, R, serving, temporaryFolder } from "../support/serving.ts";

test("an independent gRPC client can call all five RPCs", async () => {
  using folder = temporaryFolder();
  await using kubelet = await startKubelet({ pluginDirectory: folder.path });
  await using _ = serving(kubelet, {
    devices: [...devices("a"), { id: "b", numa: [1] }],
    prefer: ({ available }) => available.toReversed(),
    preStart() {},
  });
  await kubelet.waitFor(R);
  const grpcurl = (method, request = {}, ...flags) =>
    run([
      ...["grpcurl", "-plaintext", "-proto", "proto/deviceplugin/v1beta1/api.proto", ...flags],
      ...["-authority", "localhost", "-d", JSON.stringify(request)],
      ...[`unix://${kubelet.plugin(R).path}`, `v1beta1.DevicePlugin/${method}`],
    ]);
  const call = async (...args) => JSON.parse((await grpcurl(...args)).stdout);

  assert.deepEqual(await call("GetDevicePluginOptions"), {
    preStartRequired: true,
    getPreferredAllocationAvailable: true,
  });
  assert.deepEqual((await call("ListAndWatch", {}, "-max-time", "2")).devices, [
    { id: "a", health: "Healthy" },
    { id: "b", health: "Healthy", topology: { nodes: [{ id: "1" }] } },
  ]);
  const question = { containerRequests: [{ availableDeviceIds: ["a", "b"], allocationSize: 1 }] };
  assert.deepEqual(await call("GetPreferredAllocation", question), {
    containerResponses: [{ deviceIds: ["b"] }],
  });
  assert.deepEqual(await call("Allocate", { containerRequests: [{ devicesIds: ["a"] }] }), {
    containerResponses: [{
      devices: [{ containerPath: "/dev/a", hostPath: "/dev/a", permissions: "rw" }],
    }],
  });
  assert.deepEqual(await call("PreStartContainer", { devicesIds: ["a"] }), {});
  assert.match(
    (await grpcurl("PreStartContainer", { devicesIds: ["z"] })).stderr,
    /Code: NotFound/,
  );
  assert.equal(kubelet.view(R).registrations, 1, "a visitor's stream was taken for the kubelet's");
});
