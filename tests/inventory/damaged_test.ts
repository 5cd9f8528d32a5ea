// A record that cannot be read no longer says where its pod's stick is, so that may be any stick.
import assert from "node:assert/strict";
import { test } from "node:test";
import { listClaims } from "../support/claims.ts";
import { Machine } from "../support/machine.ts";
import { END_MS, SETTLE_MS, startRig, STATE } from "../support/rig.ts";

const STICKS = "usb: { vendor: 0403 }";

let busNumber = 2;
const stick = (m, port, serial) => m.usb(port, { number: busNumber++, ttys: [0], serial });

function damage({ host }) {
  for (const file of host.list(`${STATE}/ledger`)) host.write(`${STATE}/ledger/${file}`, "{");
}

test("what the resource selects is withheld from another installation too, until the pod goes", async () => {
  const m = new Machine(), unplug = stick(m, 1, "A");
  await using rig = await startRig({ s: `${STICKS}, cdi: true` }, m.host);
  const pod = await rig.admit("s");
  await rig.restartDaemon(() => [damage(rig), unplug(), stick(m, 2, "A")]);
  await rig.another({ t: "path: /dev/ttyUSB*" });
  await rig.settle(60_000);
  assert.deepEqual(rig.view("t").healthy, []);
  pod.release();
  await rig.settle(30_000 + END_MS);
  assert.deepEqual(rig.view("t").healthy, ["/dev/ttyUSB0"]);
});

for (const [keys, serial] of [["path: /dev/ttyUSB*", "0"], [STICKS, "1"]]) {
  test(`a stranger whose serial is how the ID ends is not taken for the device: ${keys}`, async () => {
    const m = new Machine(), unplug = stick(m, 1, "A");
    await using rig = await startRig({ s: keys }, m.host);
    const pod = await rig.admit("s");
    await rig.restartDaemon(() => [damage(rig), unplug(), stick(m, 1, serial)]);
    await assert.rejects(rig.restart(pod), /has a damaged record/);
  });
}

test("a claim's stick that has moved is not prepared for a second claim while the first runs", async () => {
  const m = new Machine(), unplug = stick(m, 1, "A");
  await using rig = await startRig({ s: `${STICKS}, dra: true` }, m.host);
  const first = await rig.claims.admit("s");
  unplug();
  stick(m, 2, "A");
  await rig.settle(SETTLE_MS);
  listClaims(rig, [first]);
  await rig.restartDaemon(() => damage(rig));
  await rig.settle(SETTLE_MS);

  const second = rig.claims.allocate(rig.claims.free());
  await assert.rejects(rig.during(second.prepare()), /a record that is damaged/);
  listClaims(rig, []);
  await rig.during(second.prepare());
  assert.equal(rig.inside(second)["/dev/ttyUSB0"], "/dev/ttyUSB0");
});

test("the damaged file of a finished claim stops no other, though the kubelet cannot be asked", async () => {
  const m = new Machine();
  stick(m, 1, "A");
  await using rig = await startRig({ s: `${STICKS}, dra: true` }, m.host, { list: false });
  await (await rig.claims.admit("s")).release();
  await rig.restartDaemon(() => damage(rig));
  assert.equal(rig.inside(await rig.claims.admit("s"))["/dev/ttyUSB0"], "/dev/ttyUSB0");
});
