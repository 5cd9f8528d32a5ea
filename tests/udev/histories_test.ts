// Random histories of replugs and restarts, for a container that has two sticks beside a neighbour's.
// Whatever happens, each name, link and record in it must lead to the stick that it speaks of.
import assert from "node:assert/strict";
import { env } from "node:process";
import { test } from "node:test";
import { startFollowing } from "../support/containers.ts";
import { load, SETTLE_MS } from "../support/rig.ts";
import { mountsOf, plugStick, recordResponses, udevHost, udevIn } from "../support/udev.ts";

const [FIRST_SEED, RUNS, STEPS] = [Number(env.SEED ?? 1), Number(env.RUNS ?? 2), 8];
const PORTS = { A1: 1, A2: 2, C: 3 };
const OWN = ["A1", "A2"];

const stick = (serial, keys) => `usb: { serial: "${serial}" }, nodes: [tty], udev: true${keys}`;
const named = (path) => `, containerPath: { tty: "${path}" }`;

/** Each gives the resources that the container has, from the keys that say how they are delivered. */
const LAYOUTS = {
  "one resource": (keys) => ({ a: stick("A*", keys) }),
  "one resource with {index}": (keys) => ({ a: stick("A*", keys + named("/dev/radio{index}")) }),
  "two resources": (keys) => ({ a: stick("A1", keys), b: stick("A2", keys) }),
  "two resources with container paths": (keys) => (
    { a: stick("A1", keys + named("/dev/own-A1")), b: stick("A2", keys + named("/dev/own-A2")) }
  ),
  "a container path that is a kernel name": (keys) => (
    { a: stick("A1", keys), b: stick("A2", keys + named("/dev/ttyUSB3")) }
  ),
  "a second resource without udev": (keys) => (
    { a: stick("A1", keys), b: stick("A2", keys).replace(", udev: true", "") }
  ),
  "a second resource with the defaults": (keys) => ({ a: stick("A1", keys), b: stick("A2", "") }),
  "paths that are links": (keys) => ({ a: `path: /dev/serial/by-id/usb-A*, udev: true${keys}` }),
};

const DELIVERIES = {
  "the defaults": { keys: "" },
  "a runtime with CDI off": { keys: "", runtime: { cdi: false } },
  "CRI-O": { keys: "", onCriO: true },
  "cdi: true": { keys: ", cdi: true" },
  "cdi: false": { keys: ", cdi: false" },
  "follow": { keys: ", follow: true" },
  "follow and cdi: true": { keys: ", follow: true, cdi: true" },
  "follow and cdi: false": { keys: ", follow: true, cdi: false" },
};

/** Returns a function that picks from a list, in the same way for the same seed. */
function picker(seed) {
  let state = seed * 7919;
  return (list) => list[(state = state * 48271 % 2147483647) % list.length];
}

async function play(resources, { onCriO, runtime }, seed) {
  const pick = picker(seed), host = udevHost(), plugged = new Map(), story = [`seed ${seed}`];
  const plug = (serial, tty) => {
    const links = [`link-${serial}`];
    plugged.set(serial, { tty, ...plugStick(host, serial, { port: PORTS[serial], tty, links }) });
    story.push(`${serial} is ttyUSB${tty}`);
  };
  const unplug = (serial) => {
    plugged.get(serial)?.unplug();
    if (plugged.delete(serial)) story.push(`${serial} goes`);
  };
  const serialAt = (tty) => [...plugged].find(([, one]) => one.tty === tty)?.[0];
  const plugMissing = () => {
    for (const serial of Object.keys(PORTS).filter((serial) => !plugged.has(serial))) {
      plug(serial, pick([0, 1, 2, 3].filter((tty) => !serialAt(tty))));
    }
  };
  const replug = () => {
    for (let i = 0; i < 3; i++) unplug(pick(Object.keys(PORTS)));
    plugMissing();
  };
  Object.keys(PORTS).forEach(plug);

  const lines = Object.entries({ ...resources, c: stick("C", "") })
    .map(([name, keys]) => `  ${name}: { ${keys} }`);
  const config = load(["domain: t.io", "resources:", ...lines].join("\n"), { onCriO });
  await using rig = await startFollowing(config, host);
  await rig.run("c");
  const names = Object.keys(resources);
  let container = await rig.run(names, 2 / names.length, runtime);
  recordResponses(container.pod);
  const isFollowed = Object.values(resources).every((keys) => keys.includes("follow"));

  const check = () => {
    const about = story.join(", "), { links, records } = udevIn(rig, container.pod, runtime);
    const opens = Object.fromEntries(
      Object.entries(container.opens()).map((
        [path, numbers],
      ) => [path, serialAt(+numbers.slice(4))]),
    );
    const present = OWN.filter((serial) => plugged.has(serial));
    assert.deepEqual([...new Set(Object.values(opens))].sort(), present, about);
    const allowed = new Set(container.allowed().map((rule) => serialAt(+/:(\d+)/.exec(rule)[1])));
    assert.deepEqual([...allowed].sort(), present, about);
    for (const { path } of mountsOf(rig, container.pod, runtime).values()) {
      assert.ok(host.entry(path), `${path} cannot be mounted: ${about}`);
    }
    for (const path of [...Object.keys(opens), ...Object.keys(links)]) {
      const [, serial] = /-(\w+)$/.exec(path) ?? [];
      if (serial) assert.equal(opens[links[path] ?? path], serial, `${path}: ${about}`);
    }
    for (const [id, text] of Object.entries(records).filter(([id]) => id.startsWith("c188:"))) {
      const [, serial] = /SHORT=(.*)/.exec(text);
      assert.ok(OWN.includes(serial), `${id}: ${about}`);
      assert.equal(opens[`/dev/ttyUSB${id.slice(5)}`] ?? serial, serial, `${id}: ${about}`);
    }
  };

  const steps = [
    replug,
    replug,
    () => unplug(pick(OWN)),
    () => (story.push("the daemon is down"), rig.restartDaemon(replug)),
    async () => {
      const standby = await rig.another(config);
      story.push("a standby takes over");
      await rig.daemon.close();
      rig.daemon = standby;
      replug();
    },
  ];
  for (let step = 0; step < STEPS; step++) {
    await pick(steps)();
    await rig.settle(2 * SETTLE_MS);
    if (isFollowed) check();
    if (!OWN.every((serial) => plugged.has(serial)) || isFollowed && pick([true, false])) continue;
    story.push("the container restarts");
    container = await rig.rerun(container, runtime);
    // A runtime applies CDI specs in any order, so two must never name one path.
    const paths = container.pod.cdi.flatMap((name) => rig.cdi(name).deviceNodes.map((n) => n.path));
    assert.equal(new Set(paths).size, paths.length, `${paths}: ${story.join(", ")}`);
    check();
  }
}

for (const [layout, resourcesWith] of Object.entries(LAYOUTS)) {
  for (const [title, delivery] of Object.entries(DELIVERIES)) {
    test(`with ${layout} and ${title}, every name, link and record stays true`, async () => {
      for (let seed = FIRST_SEED; seed < FIRST_SEED + RUNS; seed++) {
        await play(resourcesWith(delivery.keys), delivery, seed);
      }
    });
  }
}
