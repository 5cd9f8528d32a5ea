// What container runtimes do differently with one answer, and nodeplug has to make the same.
import assert from "node:assert/strict";
import { test } from "node:test";
import { plugUsb } from "../support/fixtures.ts";
import {
  counts,
  createPod,
  IS_CRI_O,
  kubelet,
  LACKS_A_CAPABILITY,
  onNode,
  soon,
} from "./cluster.ts";

test("a container does not start without its device, even when no daemon can be asked", async () => {
  await using node = onNode();
  const unplugs = ["A", "B", "C"].map((serial, i) =>
    plugUsb(node.host, i + 1, { serial, number: i + 2, ttys: [i] })
  );
  node.configure([
    "linked: { usb: { serial: A }, nodes: [tty] }",
    "direct: { path: /dev/ttyUSB1 }",
    "by-cdi: { usb: { serial: C }, nodes: [tty], cdi: true }",
  ]);
  const daemon = node.serve();
  await counts("t.io/by-cdi", 1);
  await using linked = await createPod({ "t.io/linked": 1 }),
    direct = await createPod({ "t.io/direct": 1 }),
    byCdi = await createPod({ "t.io/by-cdi": 1 });
  const pods = [linked, direct, byCdi];
  for (const pod of pods) await pod.running();

  // A kubelet that has not heard from the plugin skips the start check.
  await daemon.stop("SIGKILL");
  await kubelet("stop");
  await kubelet("start");
  await counts("t.io/by-cdi", 0);
  for (const pod of pods) await soon(() => pod.exec("true"));
  for (const unplug of unplugs) unplug();
  for (const pod of pods) await pod.kill();
  for (const pod of pods) {
    await soon(async () => {
      const { state, lastState } = await pod.status();
      assert.equal(state.running, undefined);
      assert.match(JSON.stringify([state, lastState]), /no such file/i);
    });
  }
});

test("a node that only root may open on the host is so in the container too", async () => {
  await using node = onNode();
  node.host.plug("/dev/test/fuse", { type: "char", major: 10, minor: 229 });
  node.configure(["private: { path: /dev/test/fuse }"]);
  node.serve();
  await counts("t.io/private", 1);
  await using pod = await createPod({ "t.io/private": 1 });
  await pod.running();
  assert.equal(await pod.exec("stat -c '%u %a' /dev/test/fuse"), "0 600");
});

test("a privileged pod starts with a USB device", {
  skip: IS_CRI_O && LACKS_A_CAPABILITY &&
    "CRI-O starts no privileged pod where root lacks a capability",
}, async () => {
  await using node = onNode();
  plugUsb(node.host, 1, { serial: "A", number: 2, ttys: [0] });
  node.configure(["privileged: { usb: { serial: A } }"]);
  node.serve();
  await counts("t.io/privileged", 1);
  await using pod = await createPod({ "t.io/privileged": 1 }, {}, {
    main: { securityContext: { privileged: true } },
  });
  await pod.running();
  assert.equal(await pod.number("/dev/ttyUSB0"), "bc:0");
});
