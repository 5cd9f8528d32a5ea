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

class Workshop extends Play {
  world = new Lab();
  configs = CONFIGS;
  otherInstallation = { "other.io/any": "sysfs: [{ subsystem: tty }, { subsystem: drm }]" };
  /** Each stick that has been both behind the hub of one pod and in the hands of another. */
  contested = new Set();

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

  /** Each path in a container, with the thing behind it and the parts of that which it reaches. */
  reached(pod, runtime) {
    const inside = Object.entries(this.rig.inside(pod, runtime));
    return inside.filter(([, path]) => path !== "/dev/kfd").map(([at, path]) => {
      assert.ok(this.world.at(path), `${pod.resource} ${pod.id} has nothing at ${at}`);
      return { at, ...this.world.at(path) };
    });
  }

  admitted(pod) {
    pod.granted = this.reached(pod);
    pod.isBench = pod.resource === "t.io/bench";
  }

  /** Promises 1 and 2, on what a container that has just passed its start check really gets. */
  started(pod) {
    const has = this.reached(pod, pod.nodes.length > 0 ? this.runtime : { cdi: true });
    const about = `${pod.resource} ${pod.id} ${JSON.stringify(this.rig.inside(pod))}`;
    assert.ok(has.length > 0, about);
    for (const { at, thing, parts } of has) {
      const before = pod.granted.find((node) => node.at === at);
      if (pod.isBench) assert.ok(thing.name === "hub" || thing.port.startsWith("4."), about);
      else assert.equal(thing.name, pod.granted[0].thing.name, about);
      // With no CDI name beside the response, nothing can have moved to a granted path.
      if (before && !pod.isBench && pod.cdi.length === 0) {
        assert.deepEqual(parts, before.parts, about);
      }
    }
    if (!pod.isBench) {
      const reaches = (part) => has.some(({ parts }) => parts.includes(part));
      for (const [part] of pod.granted.map(({ parts }) => parts)) {
        assert.ok(reaches(part) || !this.isThere(pod.granted[0].thing.name, part), about);
      }
    }
    for (const other of this.pods.filter((other) => other !== pod && other.running)) {
      const common = has.some(({ thing, parts }) =>
        other.has.some((its) => its.thing === thing && its.parts.some((p) => parts.includes(p)))
      );
      assert.ok(!common || (pod.shared && other.shared), `${about} is in ${other.resource} too`);
    }
    Object.assign(pod, { has, running: true });
    for (const { thing: { name } } of has) {
      const rivals = this.pods.filter(({ has, granted }) =>
        [...has, ...granted].some(({ thing }) => thing.name === name)
      );
      if (new Set(rivals.map(({ isBench }) => isBench)).size > 1) this.contested.add(name);
    }
  }

  isThere(name, part) {
    return Object.values(this.world.things.get(name)?.parts ?? {}).some(([own]) => own === part);
  }

  /** Whether nothing excuses a refusal: all that was granted is there, and for a bench in its port. */
  mustStart({ granted, isBench }) {
    const { things } = this.world;
    const strangers = [...things.values()].filter(({ name, port }) =>
      port?.startsWith("4.") && !granted.some(({ thing }) => thing.name === name)
    );
    return !(isBench && strangers.length > 0) &&
      granted.every(({ thing: { name, port }, parts: [part] }) =>
        this.isThere(name, part) && !this.contested.has(name) &&
        (!isBench || things.get(name).port === port)
      );
  }
}

test("nor does any history with GPUs, disks, a bench and a stick that two resources split", () =>
  playHistories(
    Workshop,
    "plug unplug unplug unplug move move swap swap detach detach".split(" "),
  ));
