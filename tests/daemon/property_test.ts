import fc from "fast-check";
import assert from "node:assert/strict";
import { test } from "node:test";
import { Daemon } from "../../src/daemon/daemon.ts";
import { MemoryHost } from "../../testing.ts";
import { busNode, plugPci, plugUsb, port } from "../support/fixtures.ts";
import { config, SETTLE_MS, startRig } from "../support/rig.ts";

const steps = (...kinds) =>
  fc.array(fc.tuple(fc.constantFrom(...kinds), fc.nat(2), fc.nat(40)), {
    maxLength: 25,
    size: "max",
  });

test("the kubelet's view converges on the truth after any order of events", async () => {
  const kinds = ["plug", "unplug", "restart", "keep", "stop", "drop", "join", "leave", "tick"];
  await fc.assert(
    fc.asyncProperty(steps(...kinds), async (steps) => {
      const resources = { a: "path: /dev/a/*" }, truth = new Set();
      await using rig = await startRig(resources);
      const { kubelet, host } = rig, daemons = [rig.daemon];
      let running = true;
      const join = async () => {
        daemons.push(new Daemon(rig.options));
        await daemons.at(-1).configure(config(resources).resources);
      };
      for (const [kind, n, turns] of steps) {
        const path = `/dev/a/${n}`;
        if (kind === "plug") host.plug(path), truth.add(path);
        if (kind === "unplug") host.unplug(path), truth.delete(path);
        if (kind === "restart" || kind === "keep") {
          await kubelet.restart({ keepSockets: kind === "keep" });
        }
        if (kind === "stop") await kubelet.stop();
        if (kind === "drop" && rig.view("a").connected) await kubelet.dropStream("t.io/a");
        if (kind === "join" || (kind === "leave" && daemons.length === 1)) await join();
        if (kind === "leave") await daemons.splice(n % daemons.length, 1)[0].close();
        if (kind === "tick") await rig.settle(turns);
        running = kind === "restart" || kind === "keep" || (running && kind !== "stop");
        // The next step lands at any point of whatever this one set off.
        for (let turn = 0; turn < turns * 2; turn++) await null;
      }
      if (!running) await kubelet.start();
      await rig.settle(5000);
      const states = daemons.map(({ resources }) => resources[0].status.state).sort();
      const { connected, healthy } = rig.view("a");
      await Promise.all(daemons.map((daemon) => daemon.close()));
      assert.deepEqual([connected, healthy], [true, [...truth].sort()]);
      assert.deepEqual(states, ["registered", ...daemons.slice(1).fill("standby")]);
    }),
    { seed: 3, numRuns: 150 },
  );
});

test("no replug, renumbering or restart delivers other hardware, or offers it twice", async () => {
  const SERIALS = ["A", "B", "C"], ADDRESSES = ["0000:01:00.0", "0000:02:00.0", "0000:03:00.0"];
  const resources = {
    a: "usb: { serial: A }",
    b: "usb: { serial: B }, cdi: true",
    any: "usb: { vendor: 0403 }",
    one: "vfio: { address: 01:00.0 }, cdi: true",
    gpu: "vfio: { vendor: 10de }",
  };
  let starts = 0, refusals = 0;
  await fc.assert(
    fc.asyncProperty(
      steps("replug", "replug", "unplug", "renumber", "restart", "admit", "release", "tick"),
      async (steps) => {
        const host = new MemoryHost(), sticks = new Map(), pods = [];
        let groups;
        const unplug = (n) => (sticks.get(n)?.unplug(), sticks.delete(n));
        // Like the kernel, reuse the lowest free numbers.
        const free = (key, from) =>
          [0, 1, 2, 3].map((i) => (i + from) % 4).find((i) =>
            ![...sticks.values()].some((s) => s[key] === i)
          );
        const plug = (n, from) => {
          const stick = {
            serial: SERIALS[n],
            chain: free("chain", from),
            tty: free("tty", 0),
            bus: free("bus", from),
          };
          const device = { number: stick.bus + 2, ttys: [stick.tty], serial: stick.serial };
          sticks.set(n, { ...stick, unplug: plugUsb(host, stick.chain + 1, device) });
        };
        const renumber = (shift) => {
          groups = ADDRESSES.map((
            address,
            i,
          ) => (plugPci(host, address, { group: (i + shift) % 3 }), (i + shift) % 3));
        };
        const nodesOf = (id) => {
          if (ADDRESSES.includes(id)) {
            return [`/dev/vfio/${groups[ADDRESSES.indexOf(id)]}`, "/dev/vfio/vfio"];
          }
          const stick = [...sticks.values()].find((s) =>
            [`serial-${s.serial}`, port(s.chain + 1)].includes(id)
          );
          return stick && [busNode(stick.bus + 2), `/dev/ttyUSB${stick.tty}`];
        };
        [0, 1, 2].forEach(plug);
        renumber(0);
        await using rig = await startRig(resources, host);
        const admit = (name) => rig.admit(name).then((pod) => pods.push(pod), () => {});
        for (const name of Object.keys(resources)) await admit(name);

        for (const [kind, n, extra] of steps) {
          const swap =
            () => [unplug(n), unplug((n + 1) % 3), plug((n + 1) % 3, extra), plug(n, extra)];
          if (kind === "replug") swap();
          if (kind === "unplug") unplug(n);
          if (kind === "renumber") renumber(n);
          if (kind === "restart") await rig.restartDaemon(() => extra % 2 && [swap(), renumber(n)]);
          if (kind === "admit") await admit(Object.keys(resources)[extra % 5]);
          if (kind === "release") pods.splice(extra % (pods.length || 1), 1)[0]?.release();
          if (kind === "tick") await rig.settle(SETTLE_MS);

          for (const pod of pods) {
            if (await pod.restartContainer().then(() => (starts++, false), () => ++refusals)) {
              continue;
            }
            assert.deepEqual(Object.values(rig.inside(pod)), nodesOf(Object.values(pod.ids)[0][0]));
          }
          await rig.settle();
          const offered = Object.keys(resources).flatMap((name) =>
            rig.view(name).healthy.map((id) => nodesOf(id)[0])
          );
          assert.equal(new Set(offered).size, offered.length);
        }
      },
    ),
    { seed: 4, numRuns: 40 },
  );
  assert.ok(
    starts > 100 && refusals > 100,
    `${starts} starts and ${refusals} refusals prove little`,
  );
});
