import assert from "node:assert/strict";
import { test } from "node:test";
import { DISKS, GPUS, Lab, PORTS, RADIOS } from "../support/lab.ts";
import { Play, playHistories } from "../support/play.ts";

const DUO = "usb: { serial: duo }", GPU = "pci: { driver: amdgpu }", HUB = "hub: { vendor: 05e3 }";
const DISK = "sysfs: { subsystem: block, attributes: { wwid: eui.* } }";

/** The configs that edits move between: they split, join, rename, exclude and change kind. */
const CONFIGS = [
  { zigbee: `${DUO}, nodes: [if0-tty0]`, zwave: `${DUO}, nodes: [if1-tty0]`, bench: HUB, gpu: GPU },
  { zigbee: `${DUO}, nodes: [if1-tty0]`, raw: "usb: { vendor: 0403 }, nodes: [bus]", disk: DISK },
  {
    bench: `${HUB}, nodes: [p1-if0-tty0], cdi: true`,
    zwave: `${DUO}, cdi: true`,
    gpu: `${GPU}, nodes: [card*], with: [/dev/kfd]`,
    render: `${GPU}, nodes: [renderD*], count: 3`,
  },
  {
    tty: "sysfs: { subsystem: tty }",
    gpu: `${GPU}, exclude: { address: "01:00.0" }, cdi: true`,
    part: "sysfs: { subsystem: block, name: '*p1' }",
  },
  {
    zigbee: DUO,
    card: "sysfs: { subsystem: drm }, cdi: false",
    disk: `${DISK}, nodes: [dev-block0]`,
  },
  {
    disk: `${DISK}, cdi: true`,
    raw: "usb: { serial: [x, y] }",
    bench: HUB,
    gpu: `${GPU}, with: /dev/kfd`,
  },
];
const NAMES = [...Object.keys(RADIOS), GPUS[0], ...DISKS];
const PAIRS = [["x", "y"], GPUS, DISKS, ["duo", "x"], ["duo", "y"], GPUS];

const isBehindHub = ({ port }) => port?.startsWith("4.");

class Workshop extends Play {
  world = new Lab();
  configs = CONFIGS;
  otherInstallation = { "other.io/any": "sysfs: [{ subsystem: tty }, { subsystem: drm }]" };

  events = {
    plug: (n, extra) => this.world.plug(NAMES[n], extra),
    unplug: (n) => this.world.unplug(NAMES[n]),
    move: (n, extra) => [this.world.unplug(NAMES[n]), this.world.plug(NAMES[n], extra)],
    swap: (n, extra) => {
      const things = PAIRS[n % 6].flatMap((name) => this.world.things.get(name) ?? []);
      for (const { name } of things) this.world.unplug(name);
      for (const [i, { name }] of things.toReversed().entries()) {
        this.world.plug(name, Math.max(0, PORTS.indexOf(things.at(extra % 2 ? i : -1 - i).port)));
      }
    },
    detach: (n) => this.world.detach(NAMES[n % 3]),
  };

  admitted(pod) {
    pod.isBench = pod.resource === "t.io/bench";
  }

  /** Promise 1, on what a container that has just passed its start check really gets. */
  started(pod, nodes) {
    const about = this.about(pod);
    for (const { at, thing, parts } of nodes) {
      const before = pod.granted.find((node) => node.at === at);
      if (pod.isBench) assert.ok(thing.name === "hub" || isBehindHub(thing), about);
      else assert.equal(thing.name, pod.granted[0].thing.name, about);
      // With no CDI name beside the response, nothing can have moved to a granted path.
      if (before && !pod.isBench && pod.cdi.length === 0) {
        assert.deepEqual(parts, before.parts, about);
      }
    }
    if (pod.isBench) return;
    for (const { parts: [part] } of pod.granted) {
      assert.ok(nodes.some(({ parts }) => parts.includes(part)) || !this.world.has(part), about);
    }
  }

  /**
   * Whether nothing excuses a refusal: all that was granted is there. A bench is granted ports, so
   * its sticks must be in them, and it may be refused over a stick that another pod holds.
   */
  mustStart(pod) {
    const { world } = this, { granted, isBench } = pod;
    if (!granted.every(({ parts: [part] }) => world.has(part))) return false;
    if (!isBench) return true;
    const isAnothers = ({ name }) =>
      this.pods.some((other) => !other.isBench && other.granted[0].thing.name === name);
    return granted.every(({ thing: { name, port } }) => world.things.get(name).port === port) &&
      !world.all().filter(isBehindHub).some(isAnothers);
  }
}

test("nor does any history with GPUs, disks, a bench and a stick that two resources split", (t) =>
  playHistories(t, Workshop, "plug unplug unplug unplug move move swap swap detach detach", [
    "stale",
  ]));
