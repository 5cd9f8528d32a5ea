import assert from "node:assert/strict";
import { test } from "node:test";
import { startFollowing } from "../support/containers.ts";
import { busNode } from "../support/fixtures.ts";
import { OneThingEach } from "../support/one_thing_each.ts";
import { playHistories } from "../support/play.ts";
import { SERIALS, World } from "../support/world.ts";

const FTDI = "usb: { vendor: 0403 }", GPU = "vfio: { vendor: 10de }";

/** Long enough for a new container to be found, and for a stick to settle. */
const FOLLOW_MS = 2000;

/** The configs that edits move between: they rename, reorder, and change kind, count and delivery. */
const CONFIGS = [
  { a: "usb: { serial: A }", pool: FTDI, gpu: GPU },
  { radio: "usb: { serial: A }, cdi: true", pool: "path: /dev/ttyUSB*", gpu: `${GPU}, cdi: true` },
  { slot: "usb: { port: 1-2 }", pool: `${FTDI}, identity: serial`, cards: GPU },
  {
    link: "path: /dev/by-id/*, cdi: true",
    shared: `${FTDI}, count: 3`,
    gpu: "path: [/dev/vfio/0, /dev/vfio/1]",
  },
  { a: "bundle: [/dev/by-id/a]", shared: `${FTDI}, cdi: false`, cards: `${GPU}, owner: 1000` },
  { shared: `${FTDI}, count: 2, owner: 1000`, link: "path: /dev/by-id/*" },
];

class SticksAndCards extends OneThingEach {
  world = new World(["a", "b", "c", "blank"]);
  configs = CONFIGS;
  otherInstallation = { "other.io/tty": "path: /dev/ttyUSB*" };
  names = Object.keys(SERIALS);
  pairs = ["a b", "b c", "c clone", "blank blank2", "blank a", "c blank"];

  slotOf({ place }) {
    return place - 1;
  }

  started(pod, nodes) {
    super.started(pod, nodes);
    const { address } = nodes[0].thing, { rig } = this;
    if (pod.cdi.length > 0 && address !== undefined && pod.path === undefined) {
      const [, numbers] = Object.entries(rig.env(pod)).find(([name]) => name.startsWith("USB_"));
      assert.equal(numbers, `1:${address}`, this.about(pod));
      assert.equal(rig.inside(pod)[busNode(address)], busNode(address), this.about(pod));
    }
  }

  mustStart(pod) {
    const { name, group } = pod.granted[0].thing;
    // Without CDI the container's path has the group's number in it, and cannot follow a new one.
    const isRenumbered = pod.nodes.length > 0 && this.world.things.get(name)?.group !== group;
    return !isRenumbered && super.mustStart(pod);
  }
}

/** The same resources move between the device plugin and DRA, and share hardware across the two. */
class BothFrontEnds extends SticksAndCards {
  configs = [
    { a: "usb: { serial: A }", pool: `${FTDI}, dra: true`, gpu: GPU },
    { a: "usb: { serial: A }, dra: true", pool: FTDI, gpu: `${GPU}, dra: true` },
    { slot: "usb: { port: 1-2 }, dra: true", pool: "path: /dev/ttyUSB*, dra: true", cards: GPU },
    { shared: `${FTDI}, count: 3, dra: true`, gpu: `${GPU}, dra: true` },
    { shared: `${FTDI}, count: 3`, cards: `${GPU}, dra: true` },
    { link: "path: /dev/by-id/*, dra: true", pool: `${FTDI}, identity: serial`, gpu: GPU },
  ];
}

/** Monitors ask for any published stick, while edits make the sticks shared or exclusive. */
class Monitored extends SticksAndCards {
  configs = [
    { pool: `${FTDI}, count: 2, dra: true` },
    { pool: `${FTDI}, count: 3, dra: true` },
    { pool: `${FTDI}, dra: true` },
    { pool: `${FTDI}, count: 2` },
    { a: "usb: { serial: A }, dra: true", pool: `${FTDI}, count: 2, dra: true` },
    { a: "usb: { serial: A }", other: `${FTDI}, count: 2, dra: true` },
  ];
}

/** Every stick has a twin, and pods get them by path, by link and by selector, on both front ends. */
class Twins extends SticksAndCards {
  world = new World(["blank", "blank2", "c", "clone"]);
  names = ["blank", "blank2", "c", "clone"];
  pairs = ["blank blank2", "c clone"];
  configs = [
    { tty: "path: /dev/ttyUSB*" },
    { link: "path: /dev/by-id/*" },
    { pool: FTDI },
    { tty: "path: /dev/ttyUSB*, dra: true" },
    { link: "path: /dev/by-id/c, cdi: true", pool: `${FTDI}, dra: true` },
    { tty: "path: /dev/ttyUSB0, cdi: true", pool: `${FTDI}, cdi: true` },
  ];
}

/** With `follow`, a running container's numbers change with its device, so none may be stale. */
class Followed extends SticksAndCards {
  world = new World(["a", "b", "blank", "blank2"]);
  otherInstallation = { "other.io/b": "usb: { serial: B }, follow: true" };
  configs = [
    { a: "usb: { serial: A }, with: [{ path: /dev/by-id/a, optional: true }]", pool: FTDI },
    { a: "usb: { serial: A }, cdi: true", pool: `${FTDI}, cdi: false` },
    { a: "path: /dev/by-id/a", pool: FTDI },
    { a: "usb: { serial: [A, B] }", pool: `${FTDI}, dra: true` },
    { a: "usb: { serial: A }, dra: true", pool: FTDI },
    { a: "path: /dev/by-id/b, cdi: true", pool: `${FTDI}, cdi: true` },
  ].map(({ a, pool }) => ({ a: `${a}, follow: true`, pool: `${pool}, follow: true` }));

  startRig(config) {
    return startFollowing(config, this.world.host);
  }

  start(pod) {
    pod.container = this.rig.create(pod, { cdi: pod.nodes.length === 0 || this.runtime.cdi });
    super.start(pod);
  }

  stop(pod) {
    pod.container?.end();
    super.stop(pod);
  }

  /** What the container's cgroup allows, whatever device files it has or could make. */
  opens({ running, container }) {
    const allowed = running && container ? container.allowed() : [];
    return this.world.files()
      .filter(({ number }) => allowed.some((rule) => rule.startsWith(`${number} `)))
      .map((node) => ({ ...node, was: node, isReused: false }));
  }

  async look() {
    await this.rig.settle(FOLLOW_MS);
    await super.look();
    for (const pod of this.pods.filter(({ running }) => running)) {
      const open = this.opens(pod), about = this.about(pod);
      for (const { thing } of open) {
        assert.ok(this.mayHave(pod, thing), `${about} can open ${thing.name}`);
      }
      const own = this.world.things.get(pod.last.name);
      if (own !== pod.last && own?.tty !== undefined && this.mustStart(pod)) {
        assert.ok(open.some(({ thing }) => thing === own), `${about} was not followed`);
        this.count("followed");
      }
    }
  }
}

const EVENTS = "plug plug unplug move move swap trickle usurp usurp detach";

test("no history gives a pod other hardware, books any twice, strands a pod or leaks a device", (t) =>
  playHistories(t, SticksAndCards, EVENTS, ["stale"]));

test("nor does one that mixes the device plugin and DRA", (t) =>
  playHistories(t, BothFrontEnds, EVENTS, ["stale", "claimed"]));

test("nor does one with monitors, whose claims have adminAccess", (t) =>
  playHistories(t, Monitored, EVENTS + " monitor".repeat(8), ["monitored", "refusedMonitor"]));

test("nor does one of twins with no serial or with the same one", (t) =>
  playHistories(t, Twins, `${EVENTS} trickle trickle swap`, [
    "stale",
    "claimed",
    "twinWithNoSerial",
    "twinWithOneName",
  ]));

test("with follow, no running container can open anything but its own device", (t) =>
  playHistories(t, Followed, EVENTS, ["followed", "claimed"]));
