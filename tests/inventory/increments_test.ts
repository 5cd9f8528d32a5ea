import fc from "fast-check";
import assert from "node:assert/strict";
import process from "node:process";
import { test } from "node:test";
import { explanationOf } from "../../src/explain/explanation.ts";
import { MemoryHost } from "../../testing.ts";
import { plugDisk, plugUsb } from "../support/fixtures.ts";
import { config, END_MS, load, SETTLE_MS, startRig } from "../support/rig.ts";

/** Enough for each glob to be read in parts, even after some of its matches have gone. */
const SIZE = 150;
const nodeOf = (n) => ({ type: "char", major: 60, minor: n });

/** Nodes in two directories, and a link to every other one. */
function crowdedHost(size = SIZE) {
  const host = new MemoryHost();
  for (let n = 0; n < size; n++) {
    host.plug(`/dev/d${n % 2}/n${n}`, nodeOf(n));
    if (n % 2) host.link(`/dev/by/l${n}`, `../d1/n${n}`);
  }
  return host;
}

const LISTED = Array.from({ length: SIZE }, (_, n) => `/dev/d${n % 2}/n${n}`).join(", ");
const CONFIGS = [
  config({ links: "path: /dev/by/*", rest: "path: /dev/d*/n*" }),
  config({ rest: "path: /dev/d0/n*, count: 2", links: "path: /dev/by/l*, permissions: r" }),
  config({ links: 'path: "/dev/by/l*[13579]", with: [/dev/d0/n0]', rest: "path: /dev/d1/*" }),
  load("domain: t.io\ndevices: [{ name: links, groups: [{ paths: [{ path: /dev/by/* }] }] }]"),
  config({ rest: `path: [${LISTED}, /dev/d1/n*]`, links: "path: /dev/by/*" }),
];

test("after any history, the offers are those of a daemon that starts afresh", async () => {
  const kinds = "plug plug unplug unplug link link unlink clear edit admit admit release".split(
    " ",
  );
  const step = fc.tuple(fc.constantFrom(...kinds), fc.nat(40), fc.nat(40), fc.boolean());
  let compared = 0;
  await fc.assert(
    fc.asyncProperty(
      fc.nat(CONFIGS.length - 1),
      fc.array(step, { maxLength: 30, size: "max" }),
      async (first, steps) => {
        await using rig = await startRig(CONFIGS[first], crowdedHost());
        const { host } = rig, pods = [];
        const viewOf = ({ resources }) =>
          resources.map(({ name, devices, misses }) => ({
            name,
            devices: devices.map(({ ids, health, container }) => [ids, health, container.nodes]),
            misses: misses.filter(({ reason }) => !/^it (was here|is granted)/.test(reason)).map((
              { subject },
            ) => subject).sort(),
          }));
        let current = CONFIGS[first];
        for (const [kind, n, m, looks] of steps) {
          const node = `/dev/d${n % 2}/n${n}`, link = `/dev/by/l${n}`;
          if (kind === "plug") host.plug(node, nodeOf(m % 4 ? n : m));
          if (kind === "unplug") host.unplug(node);
          if (kind === "link") host.link(link, `../d${m % 2}/n${m}`);
          if (kind === "unlink") host.unplug(link);
          if (kind === "clear") { for (let i = n; i < n + m; i++) host.unplug(`/dev/by/l${i}`); }
          if (kind === "edit") await rig.configure(current = CONFIGS[n % CONFIGS.length]);
          if (kind === "admit") {
            await rig.settle();
            const { name } = current.resources.at(-(n % 2)), { healthy } = rig.view(name);
            await rig.admit(name, [healthy[m % healthy.length]]).then(
              (p) => pods.push(p),
              () => {},
            );
          }
          if (kind === "release") pods.shift()?.release(), await rig.settle(END_MS);
          if (!looks) continue;
          await rig.settle();
          const outline = await rig.daemon.explain({ config: current, daemon: undefined });
          assert.deepEqual(viewOf(await explanationOf(outline)), viewOf(await rig.explain()));
          compared++;
        }
      },
    ),
    { seed: Number(process.env.SEED ?? 4), numRuns: Number(process.env.RUNS ?? 40) },
  );
  assert.ok(compared > 100);
});

for (const [format, resources] of [["nodeplug", CONFIGS[0]], ["another plugin", CONFIGS[3]]]) {
  test(`in the format of ${format}, a replug looks behind only the links that are near it`, async () => {
    const host = crowdedHost(800), followed = new Set(), { entry } = host;
    host.entry = (path) => {
      const found = entry.call(host, path);
      if (found?.type !== "symlink") return found;
      return {
        type: "symlink",
        get target() {
          return (followed.add(path), found.target);
        },
      };
    };
    await using rig = await startRig(resources, host);
    assert.equal(followed.size, 400);
    followed.clear();
    host.plug("/dev/d1/n401", nodeOf(900));
    await rig.settle();
    assert.ok(followed.has("/dev/by/l401") && followed.size <= 20, `${followed.size} links`);
    assert.equal(rig.view("links").allocatable, 400);
  });
}

test("a stick in a missing one's port is held back once its own pod has gone", async () => {
  const host = new MemoryHost(), FTDI = "usb: { vendor: 0403 }, identity: serial";
  const stick = (port, serial, number) => plugUsb(host, port, { number, ttys: [number], serial });
  const unplugs = [stick(1, "A", 2), stick(2, "B", 3)];
  await using rig = await startRig({ a: "usb: { serial: A }", b: FTDI }, host, {
    checkpoint: true,
  });
  await rig.admit("a");
  const pod = await rig.admit("b");
  for (const unplug of unplugs) unplug();
  stick(1, "B", 4);
  await rig.settle(SETTLE_MS);
  assert.deepEqual(rig.view("b").healthy, ["serial-B"]);
  pod.release();
  await rig.settle(60_000 + END_MS);
  assert.deepEqual(rig.view("b").healthy, []);
  assert.match(rig.misses("b"), /it may be a device that is missing/);
});

test("a scan that failed behind a link is made again as soon as what it read changes", async () => {
  const host = crowdedHost(), { entry } = host;
  await using rig = await startRig({ links: "path: /dev/by/*" }, host);
  host.entry = (path) => path === "/dev/d1/n21" ? assert.fail("EIO") : entry.call(host, path);
  host.plug("/dev/d1/n21", nodeOf(21));
  await rig.settle();
  assert.match(rig.misses("links"), /the scan failed: EIO/);
  host.entry = entry;
  host.unplug("/dev/d1/n21");
  await rig.settle();
  assert.equal(rig.view("links").allocatable, SIZE / 2 - 1);
});

test("a disk does not go on covering a partition that sysfs showed after its node had gone", async () => {
  const host = new MemoryHost();
  for (let n = 0; n < 69; n++) plugDisk(host, n, n, `eui.${n}`, n === 0 ? [1] : []);
  await using rig = await startRig({ a: "path: /dev/nvme*n1" }, host);
  host.unplug("/dev/nvme0n1p1");
  await rig.settle();
  host.unplug("/sys/dev/block/259:1");
  host.unplug("/sys/devices/pci0000:00/0000:00:00.0/nvme/nvme0/nvme0n1/nvme0n1p1");
  // The kernel gives the next disk the lowest number that is free.
  host.plug("/dev/nvme99n1", { type: "block", major: 259, minor: 1 });
  await rig.settle();
  assert.deepEqual([rig.view("a").allocatable, rig.misses("a")], [70, ""]);
});

for (const [what, next] of [["edited", { links: "path: /dev/d0/n0" }], ["removed", {}]]) {
  test(`nothing behind a long glob stays watched once it is ${what}`, async () => {
    await using fresh = await startRig(next, crowdedHost());
    await using rig = await startRig({ links: "path: /dev/by/*" }, crowdedHost());
    rig.host.unplug("/dev/by/l21");
    await rig.settle();
    await rig.configure(next);
    for (const one of [fresh, rig]) await one.settle(60_000);
    assert.equal(rig.host.watches, fresh.host.watches);
  });
}

const BY_COUNT = {
  nodeplug: (count) => config({ links: `path: /dev/by/*, count: ${count}` }),
  "another plugin": (count) =>
    load(`domain: t.io
devices: [{ name: links, groups: [{ count: ${count}, paths: [{ path: /dev/by/* }] }] }]`),
};

for (const [format, withCount] of Object.entries(BY_COUNT)) {
  test(`in the format of ${format}, an edit of count alone reaches all of a long glob`, async () => {
    await using rig = await startRig(withCount(1), crowdedHost());
    await rig.configure(withCount(2));
    assert.equal(rig.view("links").allocatable, SIZE);
  });
}

test("a long glob follows a link that is turned to a directory with the same names", async () => {
  const host = new MemoryHost();
  for (let n = 0; n < 140; n++) host.plug(`/dev/d${n % 2}/n${n >> 1}`, nodeOf(n));
  host.link("/dev/current", "d0");
  await using rig = await startRig({ a: "path: /dev/current/*" }, host);
  host.link("/dev/current", "d1");
  await rig.settle();
  const { offers } = rig.served("a").plugin.snapshot;
  assert.deepEqual(
    offers.map(({ hardware }) => hardware.paths[0].target),
    Array.from({ length: 70 }, (_, n) => `/dev/d1/n${n}`).sort(),
  );
});

test("free devices are withdrawn while what comes with them is another resource's", async () => {
  const resources = { first: "path: /dev/extra", links: "path: /dev/by/*, with: [/dev/d0/n0]" };
  await using rig = await startRig(resources, crowdedHost());
  rig.host.link("/dev/extra", "d0/n0");
  await rig.settle();
  assert.equal(rig.view("links").allocatable, 0);
  rig.host.unplug("/dev/extra");
  await rig.settle();
  assert.equal(rig.view("links").allocatable, SIZE / 2);
});
