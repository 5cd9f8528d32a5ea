import assert from "node:assert/strict";
import { test } from "node:test";
import { serve } from "nodeplug";
import { MemoryHost, startKubelet } from "nodeplug/testing";
import { cardPlugin } from "./vendor.ts";

const CARD = "example.com/card";
const directory = (n: number) => `/sys/devices/pci0000:00/0000:0${n}:00.0`;
const sensor = (n: number) => `${directory(n)}/hwmon/hwmon${n}/temp1_input`;

/** Makes what the kernel would for the card in slot `n`. */
function plugCard(host: MemoryHost, n: number, numa: number) {
  const card = directory(n), accel = `${card}/accel/accel${n}`;
  const files = { vendor: "0x1b36", device: "0x00ac", class: "0x120000", numa_node: numa };
  for (const [name, text] of Object.entries(files)) host.write(`${card}/${name}`, `${text}\n`);
  host.write(`${card}/serial_number`, `S${n}\n`);
  host.write(sensor(n), "40000\n");
  host.link(`${card}/driver`, "../../../bus/pci/drivers/example");
  host.link(`/sys/bus/pci/devices/0000:0${n}:00.0`, card);
  host.write(`${accel}/dev`, `261:${n}\n`);
  host.write(`${accel}/uevent`, `DEVNAME=accel/accel${n}\n`);
  host.link(`/sys/dev/char/261:${n}`, accel);
  host.plug(`/dev/accel/accel${n}`, { type: "char", major: 261, minor: n });
}

test("cards are found, plugged in, watched and lost", async () => {
  const fs = new MemoryHost(), stop = new AbortController();
  plugCard(fs, 1, 0);
  await using kubelet = await startKubelet();
  const served = serve(cardPlugin({ fs }), { transport: kubelet.transport, signal: stop.signal });
  try {
    await kubelet.waitFor(CARD, { allocatable: 1 });
    plugCard(fs, 2, 1);
    const { devices } = await kubelet.waitFor(CARD, { allocatable: 2 });
    assert.deepEqual(devices.map(({ numa }) => numa), [[0], [1]]);
    const pod = await kubelet.admit({ [CARD]: 2 });
    assert.deepEqual(pod.nodes.map(({ path }) => path), ["/dev/accel/accel1", "/dev/accel/accel2"]);
    assert.equal(pod.env.CARD_SERIALS, "S1,S2");

    fs.write(sensor(1), "99000\n");
    await kubelet.waitFor(CARD, { unhealthy: ["0000:01:00.0"] });
    fs.write(sensor(1), "50000\n");
    fs.unplug("/dev/accel/accel2");
    fs.unplug(directory(2));
    await kubelet.waitFor(CARD, { healthy: ["0000:01:00.0"], unhealthy: ["0000:02:00.0"] });
  } finally {
    stop.abort();
    await served;
  }
  assert.equal(fs.watches, 0);
});
