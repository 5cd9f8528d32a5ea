import assert from "node:assert/strict";
import { test } from "node:test";
import { MemoryHost } from "../../testing.ts";
import { plugPci } from "../support/fixtures.ts";
import { startRig } from "../support/rig.ts";

const GPU = "0000:41:00.0";
const GPU_DRIVER = `/sys/devices/pci0000:00/${GPU}/driver`;
const GPUS = { gpu: "vfio: { vendor: 10de, device: 20f1 }" };

/** A host with more wanted groups than have their drivers polled every 5 s. */
function largeHost() {
  const host = new MemoryHost();
  for (let i = 10; i < 30; i++) plugPci(host, `0000:${i}:00.0`, { group: i });
  return host;
}

test("a GPU that is bound after its audio function is offered within 5 s", async () => {
  const host = largeHost();
  plugPci(host, GPU, { group: 1, driver: "nouveau" });
  await using rig = await startRig(GPUS, host);
  plugPci(host, "0000:41:00.1", { group: 1, id: "10de:1aef" });
  await rig.settle(6000);
  host.link(GPU_DRIVER, "../vfio-pci");
  await rig.settle(5000);
  assert.ok(rig.view("gpu").healthy.includes(GPU));
});

test("the reason for a miss follows an unbind from a host driver", async () => {
  const host = new MemoryHost();
  plugPci(host, GPU, { group: 1, driver: "nouveau" });
  await using rig = await startRig(GPUS, host);
  host.remove(GPU_DRIVER);
  await rig.settle(30_000);
  assert.match(rig.misses("gpu"), /bound to no driver/);
});

for (
  const [size, make, ms] of [["small", () => new MemoryHost(), 5000], ["large", largeHost, 30_000]]
) {
  test(`a ${size} host withdraws a function that loses its driver but not its node`, async () => {
    const host = make();
    plugPci(host, GPU, { group: 1 });
    await using rig = await startRig(GPUS, host);
    host.remove(GPU_DRIVER);
    await rig.settle(ms);
    assert.ok(!rig.view("gpu").healthy.includes(GPU));
  });
}
