import assert from "node:assert/strict";
import { test } from "node:test";
import { busNode } from "../support/fixtures.ts";
import { Play, playHistories } from "../support/play.ts";
import { SERIALS, World } from "../support/world.ts";

const FTDI = "usb: { vendor: 0403 }", GPU = "vfio: { vendor: 10de }";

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
const NAMES = Object.keys(SERIALS);

/** How a pod's device is known, from its ID alone. */
function ruleOf(resource, id) {
  if (resource === "t.io/slot") return "port";
  if (id === "bundle" || id.startsWith("/dev/by-id/")) return "link";
  return id.startsWith("/dev/")
    ? "path"
    : id.includes("usbv") || id.startsWith("serial")
    ? "stick"
    : "card";
}

class SticksAndCards extends Play {
  world = new World();
  configs = CONFIGS;
  otherInstallation = { "other.io/tty": "path: /dev/ttyUSB*" };
  /** Whether a clone has ever been plugged in, after which a serial no longer tells its two apart. */
  cloned = false;

  events = {
    plug: (n, extra) => this.plug(NAMES[n % 5], extra),
    unplug: (n) => this.world.unplug(NAMES[n % 5]),
    move: (n, extra) => [this.world.unplug(NAMES[n % 5]), this.plug(NAMES[n % 5], extra)],
    swap: (n, extra) => {
      const sticks = [n, n + 1].flatMap((i) => this.world.sticks.get(NAMES[i % 5]) ?? []);
      for (const { name } of sticks) this.world.unplug(name);
      for (const [i, { name }] of sticks.toReversed().entries()) {
        this.plug(name, sticks.at(extra % 2 ? i : -1 - i).slot);
      }
    },
    detach: (n) => this.world.detach(NAMES[n % 5]),
  };

  plug(name, from) {
    this.cloned ||= name === "clone";
    this.world.plug(name, from % 6);
  }

  admitted(pod) {
    [pod.granted] = this.thingsIn(this.rig.inside(pod));
    pod.rule = ruleOf(pod.resource, pod.id);
    this.everByPort ||= pod.rule === "port";
  }

  thingsIn(inside) {
    const paths = Object.values(inside).filter((path) => path !== "/dev/vfio/vfio");
    return [...new Set(paths.map((path) => this.world.at(path)))];
  }

  /** Promises 1 and 2, on what a container that has just passed its start check really gets. */
  started(pod) {
    const { world, rig } = this, { granted, rule, id } = pod;
    const inside = rig.inside(pod, pod.nodes.length > 0 ? this.runtime : { cdi: true });
    const [thing, ...more] = this.thingsIn(inside),
      about = `${pod.resource} ${id} ${JSON.stringify(inside)}`;
    assert.ok(thing && more.length === 0, about);
    if (rule === "port") assert.equal(thing.slot, 1, about);
    else if (rule === "link") assert.equal(thing.name, id === "bundle" ? "a" : id.slice(11), about);
    else if (thing.serial !== "C" || !this.cloned) assert.equal(thing.name, granted.name, about);
    else assert.equal(thing.serial, granted.serial, about);
    if (rule === "stick" && [...world.sticks.values()].includes(pod.has)) {
      assert.equal(thing, pod.has, about);
    }

    if (
      pod.cdi.length > 0 && thing.address !== undefined && (rule === "stick" || rule === "port")
    ) {
      const number = thing.address + 2, env = Object.entries(rig.env(pod));
      assert.equal(env.find(([name]) => name.startsWith("USB_"))[1], `1:${number}`, about);
      assert.equal(rig.inside(pod)[busNode(number)], busNode(number), about);
    }
    for (
      const other of this.pods.filter((other) =>
        other !== pod && other.running && other.has === thing
      )
    ) {
      // Raising a resource's count is how to share what its pods hold.
      const agreed = (pod.shared && other.shared) ||
        (pod.resource === "t.io/shared" && pod.resource === other.resource &&
          (pod.shared || other.shared));
      assert.ok(agreed, `${about} is also in ${other.resource} ${other.id}`);
    }
    Object.assign(pod, { has: thing, running: true });
  }

  /** Whether nothing excuses a refusal: the granted thing is there, and the response can still reach it. */
  mustStart({ granted, rule, id, nodes, has }) {
    const { sticks, cards } = this.world;
    if (granted.group !== undefined) {
      const { group } = cards.find(({ name }) => name === granted.name);
      return nodes.length === 0 || group === granted.group;
    }
    const now = sticks.get(granted.name);
    if (rule !== "stick" && rule !== "port" && now?.tty === undefined) return false;
    if ([...sticks.values()].includes(has) && (rule !== "path" || id === `/dev/ttyUSB${has.tty}`)) {
      return true;
    }
    if (now === undefined || (granted.serial === "C" && this.cloned) || rule === "port") {
      return false;
    }
    if (rule === "link") return granted.serial !== undefined && !this.everByPort;
    const inPlace = granted.serial !== undefined || now.slot === granted.slot;
    return inPlace && (rule === "stick" || (id === `/dev/ttyUSB${now.tty}` && !this.everByPort));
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

const EVENTS = ["plug", "unplug", "move", "move", "swap", "swap", "detach"];

test("no history gives a pod other hardware, books any twice, strands a pod or leaks a device", async () => {
  await playHistories(SticksAndCards, EVENTS);
});

test("nor does one that mixes the device plugin and DRA", async () => {
  assert.ok((await playHistories(BothFrontEnds, EVENTS)).claimed > 0);
});
