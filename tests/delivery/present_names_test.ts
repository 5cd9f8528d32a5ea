import assert from "node:assert/strict";
import { test } from "node:test";
import { startFollowing } from "../support/containers.ts";
import { all, Machine, usbPlace } from "../support/machine.ts";
import { SETTLE_MS, startRig } from "../support/rig.ts";

const USB = 'usb: { vendor: "0403" }, nodes: [video, hidraw]';

/** The device in port `port`, with one video and one hidraw file. Returns a way to unplug it. */
function plug(m, port, video, hidraw) {
  const nodes = { video4linux: [`video${video}`], hidraw: [`hidraw${hidraw}`] };
  return all([
    m.usb(port, { number: port + 1, serial: `S${port}` }),
    m.nodes(`${usbPlace(port)}/1-${port}:1.0`, nodes),
  ]);
}

const dev = (names) =>
  Object.fromEntries(Object.entries(names).map(([at, real]) => [`/dev/${at}`, `/dev/${real}`]));

for (
  const [keys, expected] of [
    ["", { video0: "video2", video2: "video2", hidraw0: "hidraw3", hidraw3: "hidraw3" }],
    [", containerPath: { video: /dev/cam }", {
      cam: "video2",
      hidraw0: "hidraw3",
      hidraw3: "hidraw3",
    }],
    [", containerPath: { video: /dev/video0, hidraw: /dev/hidraw0 }", {
      video0: "video2",
      hidraw0: "hidraw3",
    }],
  ]
) {
  test(`a renamed file also has its present name, unless the config places it${keys}`, async () => {
    const m = new Machine(), unplug = plug(m, 1, 0, 0);
    await using rig = await startRig({ a: USB + keys }, m.host);
    const pod = await rig.admit("a");
    unplug();
    plug(m, 1, 2, 3);
    await rig.settle(SETTLE_MS);
    assert.deepEqual(await rig.restart(pod), dev(expected));
  });
}

test("a present name does not displace the path that another device was granted", async () => {
  const m = new Machine(), unplug = all([plug(m, 1, 0, 0), plug(m, 2, 1, 1)]);
  await using rig = await startRig({ a: USB }, m.host);
  const pod = await rig.admit("a", 2);
  unplug();
  plug(m, 1, 1, 0);
  plug(m, 2, 2, 1);
  await rig.settle(SETTLE_MS);
  assert.deepEqual(
    await rig.restart(pod),
    dev({
      video0: "video1",
      video1: "video2",
      video2: "video2",
      hidraw0: "hidraw0",
      hidraw1: "hidraw1",
    }),
  );
});

test("a container that follows its device has the present name, and loses the last one", async () => {
  const m = new Machine();
  let unplug = plug(m, 1, 0, 0);
  await using rig = await startFollowing({ a: `${USB}, follow: true` }, m.host);
  const container = await rig.run("a");
  for (const video of [2, 4]) {
    unplug();
    unplug = plug(m, 1, video, 0);
    await rig.settle(SETTLE_MS);
    const paths = ["/dev/hidraw0", "/dev/video0", `/dev/video${video}`];
    assert.deepEqual([...container.nodes.keys()].sort(), paths);
  }
});

for (const pods of [1, 2]) {
  test(`cameras of two resources swap numbers under ${pods} pod(s), and keep their places`, async () => {
    const m = new Machine(), unplug = all([plug(m, 1, 0, 0), plug(m, 2, 2, 1)]);
    const camera = (serial) => `usb: { serial: ${serial} }, nodes: [video]`;
    await using rig = await startRig({ a: camera("S1"), b: camera("S2") }, m.host);
    const first = await rig.admit(pods === 1 ? ["a", "b"] : "a");
    if (pods === 2) await rig.admit("b");
    await rig.restartDaemon(() => [unplug(), plug(m, 1, 2, 0), plug(m, 2, 0, 1)]);
    // With the other camera in another pod, nothing is in the way of the present name.
    const atVideo2 = pods === 1 ? "video0" : "video2";
    assert.deepEqual(await rig.restart(first), dev({ video0: "video2", video2: atVideo2 }));
  });
}
