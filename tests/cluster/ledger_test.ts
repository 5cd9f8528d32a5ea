import assert from "node:assert/strict";
import { readdirSync, rmSync } from "node:fs";
import process from "node:process";
import { test } from "node:test";
import { busNode, detach, plugPci, plugUsb } from "../support/fixtures.ts";
import { counts, createPod, IS_CRI_O, kubelet, onNode, setCdi, soon } from "./cluster.ts";

const STICK = "usb: { vendor: 0403 }, containerPath: { tty: /dev/stick }";
const stick = (node, serial, chain, tty, number = tty + 2) =>
  plugUsb(node.host, chain, { number, ttys: [tty], serial });
const serialIn = (pod) =>
  pod.exec("env | grep ^NODEPLUG_").then((text) => /"serial":"(\w+)"/.exec(text)[1]);

test("a pod of a renamed resource restarts while a second waits, across both restarts", async () => {
  await using node = onNode();
  const unplug = stick(node, "A", 1, 0);
  node.configure([`before: { ${STICK} }`]);
  const daemon = node.serve();
  await counts("t.io/before", 1);
  await using first = await createPod({ "t.io/before": 1 });
  await first.running();
  node.configure([`after: { ${STICK} }`]);
  await counts("t.io/before", 0, 1);
  await using second = await createPod({ "t.io/after": 1 });
  await second.pending();

  // The container must not restart yet: a new kubelet may take its exited one for the present one.
  await daemon.stop("SIGKILL");
  await kubelet("stop");
  unplug();
  stick(node, "A", 1, 1);
  const next = node.serve();
  await next.logged(/Waiting for the kubelet/);
  await kubelet("start");
  await next.logged(/Registered/, 2);
  await next.logged(new RegExp(`pod default/${first.name} still holds it as t.io/before`));
  // A kubelet fails a pod with an Unhealthy ID if its container is down as it readmits the pod.
  await soon(() => first.exec("true"));
  await first.restart();
  assert.equal(await first.number("/dev/stick"), "bc:1");
  await second.pending();

  await first.delete();
  await second.running();
  assert.equal(await second.number("/dev/stick"), "bc:1");
});

test("a device that only an init container holds stays held back after a rename", async () => {
  await using node = onNode();
  stick(node, "I", 1, 0);
  node.configure([`flash: { ${STICK} }`]);
  const daemon = node.serve();
  await counts("t.io/flash", 1);
  const init = { name: "init", image: "localhost/busybox:local", command: ["sleep", "3600"] };
  await using pod = await createPod({}, {
    initContainers: [{ ...init, resources: { limits: { "t.io/flash": 1 } } }],
  });
  await soon(async () => assert.ok((await pod.status()).initContainerStatuses[0].state.running));
  node.configure([`flashed: { ${STICK} }`]);
  await daemon.logged(/may still hold it as t.io\/flash/);
  // Nothing announces that a grant has outlasted the 20 s after which a list alone would end it.
  await new Promise((resolve) => setTimeout(resolve, 26_000));
  assert.ok(!daemon.lines.some((line) => /is available.*flashed/.test(line)));
  await pod.delete();
  await counts("t.io/flashed", 1);
});

test("a stick that moves port keeps its pod, and two that swap over a reboot keep theirs", async () => {
  await using node = onNode();
  let unplugA = stick(node, "A", 1, 0);
  const unplugB = stick(node, "B", 2, 1);
  node.configure([`pool: { ${STICK} }`]);
  const daemon = node.serve();
  await counts("t.io/pool", 2);
  await using one = await createPod({ "t.io/pool": 1 }), two = await createPod({ "t.io/pool": 1 });
  await Promise.all([one.running(), two.running()]);
  const [a, b] = await serialIn(one) === "A" ? [one, two] : [two, one];

  unplugA();
  unplugA = stick(node, "A", 3, 2);
  await a.restart();
  assert.deepEqual([await a.number("/dev/stick"), await serialIn(a)], ["bc:2", "A"]);
  await counts("t.io/pool", 2);

  // At a reboot every process and node goes, /run is emptied, and the host service starts first.
  const restarts = await Promise.all(
    [a, b].map(async (pod) => (await pod.running()).restartCount + 1),
  );
  await kubelet("stop");
  await daemon.stop("SIGKILL");
  await Promise.all([a.kill(), b.kill()]);
  for (const name of readdirSync("/run/cdi")) rmSync(`/run/cdi/${name}`);
  unplugA();
  unplugB();
  stick(node, "A", 2, 1);
  stick(node, "B", 3, 2);
  await node.serve().logged(/Waiting for the kubelet/);
  await kubelet("start");
  await Promise.all([a.running(restarts[0]), b.running(restarts[1])]);
  assert.deepEqual(
    [
      await a.number("/dev/stick"),
      await serialIn(a),
      await b.number("/dev/stick"),
      await serialIn(b),
    ],
    ["bc:1", "A", "bc:2", "B"],
  );
});

for (const cdi of [true, false]) {
  test(
    `a libusb pod restarts after a detached driver and a replug, with CDI ${cdi ? "on" : "off"}`,
    {
      skip: !cdi && IS_CRI_O && "CRI-O cannot turn CDI off",
    },
    async () => {
      await using node = onNode();
      await using _ = { [Symbol.asyncDispose]: () => cdi || setCdi(true) };
      if (!cdi) await setCdi(false);
      const unplug = stick(node, "UPS", 1, 0), name = `ups-${cdi}`;
      node.configure([`${name}: { usb: { vendor: 0403 } }`]);
      node.serve();
      await counts(`t.io/${name}`, 1);
      await using pod = await createPod({ [`t.io/${name}`]: 1 });
      await pod.running();
      const nodes = () => pod.exec("echo $(find /dev/bus /dev/tty?* -type c 2>/dev/null | sort)");
      assert.equal(await nodes(), `${busNode(2)} /dev/ttyUSB0`);

      detach(node.host, 1, 0);
      await pod.restart();
      assert.equal(await nodes(), busNode(2));

      unplug();
      stick(node, "UPS", 1, 3, 9);
      await pod.restart();
      assert.equal(
        await nodes(),
        [...IS_CRI_O ? [] : [busNode(2)], ...cdi ? [busNode(9)] : [], "/dev/ttyUSB0"].join(" "),
      );
      assert.deepEqual([
        await pod.number(busNode(IS_CRI_O ? 9 : 2)),
        await pod.number("/dev/ttyUSB0"),
      ], [
        "bd:8",
        "bc:3",
      ]);
      assert.match(
        await pod.exec("tr '\\0' '\\n' < /proc/1/environ | grep ^USB_"),
        cdi ? /=1:9$/ : /=1:2$/,
      );
    },
  );
}

test("pods that 0.1.0 admitted carry on, and follow their hardware", async () => {
  await using node = onNode();
  const unplugs = [stick(node, "A", 1, 0), stick(node, "B", 2, 1), stick(node, "C", 3, 2)];
  plugPci(node.host, "0000:01:00.0", { group: 1 });
  node.configure([
    "linked: { usb: { serial: A }, containerPath: { tty: /dev/stick } }",
    'pair: { usb: { vendor: 0403 }, cdi: true, containerPath: { tty: "/dev/s{index}" } }',
    "card: { vfio: { vendor: 10de } }",
  ]);
  const release = node.serve(`${process.env.RELEASE}/build/nodeplug`);
  await counts("t.io/pair", 2);
  await using linked = await createPod({ "t.io/linked": 1, "t.io/card": 1 }),
    pair = await createPod({ "t.io/pair": 2 });
  const ids = async () =>
    (await Promise.all([linked.running(), pair.running()])).map((s) => s.containerID);
  const before = await ids();

  const next = node.serve();
  await next.logged(/Standing by/, 3);
  await release.stop("SIGTERM");
  await next.logged(/Registered/, 3);
  assert.deepEqual(await ids(), before);
  for (const unplug of unplugs) unplug();
  stick(node, "A", 2, 5);
  stick(node, "B", 3, 4);
  stick(node, "C", 1, 3);
  await Promise.all([linked.restart(), pair.restart()]);
  assert.deepEqual(
    await Promise.all([
      linked.number("/dev/stick"),
      linked.number("/dev/vfio/1"),
      pair.number("/dev/s0"),
      pair.number("/dev/s1"),
    ]),
    ["bc:5", "f3:1", "bc:4", "bc:3"],
  );
});
