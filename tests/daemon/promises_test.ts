import fc from "fast-check";
import assert from "node:assert/strict";
import process from "node:process";
import { test } from "node:test";
import { busNode } from "../support/fixtures.ts";
import { END_MS, interceptList, NO_PODS, SETTLE_MS, startRig, STATE } from "../support/rig.ts";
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
const OTHER_INSTALLATION = { "other.io/tty": "path: /dev/ttyUSB*" };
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

class Play {
  pods = [];
  standbys = [];
  kubeletUp = true;
  /** Whether a clone has ever been plugged in, after which a serial no longer tells its two apart. */
  cloned = false;

  constructor(rig, world, { cdi }, tally) {
    Object.assign(this, { rig, world, runtime: { cdi }, tally, list: interceptList(rig) });
    this.config = CONFIGS[0];
  }

  steps = {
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
    edit: (n) => this.rig.configure(this.config = CONFIGS[n]),
    restartDaemon: (n, extra) =>
      this.rig.restartDaemon(
        () => extra % 2 && this.steps.swap(extra, extra >> 1),
        this.config = extra % 3 ? this.config : CONFIGS[n],
      ),
    standby: async (n) => this.standbys.push([await this.rig.another(CONFIGS[n]), CONFIGS[n]]),
    takeOver: async () => {
      if (this.standbys.length === 0) return;
      await this.rig.daemon.close();
      [this.rig.daemon, this.config] = this.standbys.shift();
    },
    secondInstallation: async () => this.other ??= await this.rig.another(OTHER_INSTALLATION),
    stopKubelet: () => (this.kubeletUp = false, this.rig.kubelet.stop()),
    restartKubelet: () => (this.kubeletUp = true, this.rig.kubelet.restart()),
    emptyLists: async () => {
      await this.steps.restartKubelet();
      this.list.answer = NO_PODS;
    },
    loseSocket: () => this.rig.options.transport.remove(this.rig.options.podResourcesSocket),
    reboot: async (n, extra) => {
      await this.closeOthers();
      await this.steps.stopKubelet();
      await this.rig.restartDaemon(async () => {
        this.world.boot(n);
        if (extra % 2) await this.steps.restartKubelet();
      }, this.config);
      if (!this.kubeletUp) await this.steps.restartKubelet();
    },
    admit: (n, extra) => this.admit(n, extra),
    release: (_, extra) => this.pods.splice(extra % (this.pods.length || 1), 1)[0]?.release(),
    wait: (n) => this.rig.settle([100, SETTLE_MS, SETTLE_MS, END_MS, END_MS, 60_000][n]),
  };

  plug(name, from) {
    this.cloned ||= name === "clone";
    this.world.plug(name, from % 6);
  }

  async closeOthers() {
    await Promise.all(
      [this.other, ...this.standbys.splice(0).map(([d]) => d)].map((d) => d?.close()),
    );
    this.other = undefined;
  }

  async admit(n, extra) {
    const { rig } = this;
    await rig.settle();
    const taken = (resource, id) => this.pods.some((pod) => pod.ids[resource]?.includes(id));
    const free = rig.kubelet.resources().flatMap((resource) =>
      rig.view(resource).healthy.filter((id) => !taken(resource, id)).map((id) => [resource, id])
    );
    if (free.length === 0) return;
    const [resource, id] = free[(n + extra) % free.length],
      wasBlind = this.list.answer !== undefined;
    const shared = rig.view(resource).devices.some((device) =>
      device.id === `${id.replace(/#\d$/, "")}#1`
    );
    // A kubelet that admits a pod has heard from the API server.
    this.list.answer = undefined;
    this.blind ||= wasBlind;
    const pod = await rig.admit(resource, [id]).catch((error) =>
      assert.ok(this.blind, error.message)
    );
    if (!pod) return;
    this.tally.admitted++;
    assert.equal(pod.waiting, undefined);
    const [granted] = this.thingsIn(rig.inside(pod));
    this.pods.push(
      Object.assign(pod, { resource, id, granted, shared, rule: ruleOf(resource, id) }),
    );
    this.started(pod);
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

    if (pod.cdi.length > 0 && thing.address !== undefined && rule !== "link") {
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

  /** Restarts some of the containers, and with `all` holds them to promise 3 as well. */
  async restartContainers(pick, all) {
    const { rig } = this;
    await rig.settle();
    this.everByPort ||= this.pods.some(({ rule }) => rule === "port");
    for (const [i, pod] of this.pods.entries()) {
      // The kubelet skips the start check until a plugin has registered.
      if (!all && (!rig.view(pod.resource).connected || (pick >> i) % 2)) continue;
      assert.ok(rig.view(pod.resource).connected, `${pod.resource} is not served`);
      pod.running = false;
      const refusal = await rig.restart(pod).then(() => undefined, (error) => error.message);
      this.tally[refusal ? "refused" : "started"]++;
      if (refusal === undefined) this.started(pod);
      else if (all || !this.blind) {
        assert.ok(!this.mustStart(pod), `${pod.resource} ${pod.id}: ${refusal}`);
      }
    }
  }

  /** Lets the kubelet come back, checks promise 3, and then that the pods leave nothing held. */
  async finish() {
    const { rig } = this;
    await this.closeOthers();
    this.list.answer = undefined;
    await this.steps.restartKubelet();
    await rig.settle(35_000);
    await this.restartContainers(0, true);
    for (const pod of this.pods) pod.release();
    await rig.settle(35_000 + END_MS);
    const healthy = () => Object.keys(this.config).map((name) => rig.view(name).healthy);
    const after = healthy();
    assert.deepEqual(
      rig.kubelet.resources().filter((name) => rig.view(name).connected),
      Object.keys(this.config).map((name) => `t.io/${name}`).sort(),
    );
    await rig.restartDaemon(() => rig.host.unplug(STATE), this.config);
    assert.deepEqual(after, healthy());
  }
}

test("no history gives a pod other hardware, books any twice, strands a pod or leaks a device", async () => {
  const tally = { admitted: 0, started: 0, refused: 0 };
  const kinds = [
    ...[
      "plug",
      "unplug",
      "move",
      "move",
      "swap",
      "swap",
      "detach",
      "edit",
      "edit",
      "restartDaemon",
    ],
    ...["standby", "takeOver", "secondInstallation", "stopKubelet", "restartKubelet", "emptyLists"],
    ...[
      "loseSocket",
      "reboot",
      "admit",
      "admit",
      "admit",
      "admit",
      "admit",
      "release",
      "wait",
      "wait",
    ],
  ];
  const steps = fc.array(fc.tuple(fc.constantFrom(...kinds), fc.nat(5), fc.nat(63)), {
    maxLength: 30,
    size: "max",
  });
  const setting = fc.record({ first: fc.nat(5), cdi: fc.boolean(), checkpoint: fc.boolean() });
  await fc.assert(
    fc.asyncProperty(setting, steps, async (setting, steps) => {
      const world = new World();
      await using rig = await startRig(CONFIGS[setting.first], world.host, {
        checkpoint: setting.checkpoint,
      });
      const play = Object.assign(new Play(rig, world, setting, tally), {
        config: CONFIGS[setting.first],
      });
      for (const n of [0, 1]) await play.admit(n, setting.first);
      for (const [kind, n, extra] of steps) {
        await play.steps[kind](n, extra);
        play.blind ||= play.list.answer !== undefined;
        await play.restartContainers(extra, false);
      }
      await play.finish();
    }),
    { seed: Number(process.env.SEED ?? 9), numRuns: Number(process.env.RUNS ?? 40) },
  );
  assert.ok(
    Object.values(tally).every((count) => count > 50),
    `${JSON.stringify(tally)} proves little`,
  );
});
