import fc from "fast-check";
import assert from "node:assert/strict";
import { test } from "node:test";
import { Daemon } from "../../src/daemon/daemon.ts";
import { config, startRig } from "../support/rig.ts";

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
      const states = daemons.map(({ resources }) => resources[0].plugin.status.state).sort();
      const { connected, healthy } = rig.view("a");
      await Promise.all(daemons.map((daemon) => daemon.close()));
      assert.deepEqual([connected, healthy], [true, [...truth].sort()]);
      assert.deepEqual(states, ["registered", ...daemons.slice(1).fill("standby")]);
    }),
    { seed: 3, numRuns: 150 },
  );
});
