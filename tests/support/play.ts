// Random histories of a node, in which hardware, config, daemon, kubelet and pods all change.
// Containers are judged by what the world knows to be true, and never by the daemon's own rules.
import fc from "fast-check";
import assert from "node:assert/strict";
import process from "node:process";
import { basename } from "../../src/core/paths.ts";
import { END_MS, interceptList, NO_PODS, SETTLE_MS, startRig, STATE } from "./rig.ts";
import { overlap } from "./things.ts";

const STEPS = [
  ..."edit edit restartDaemon standby takeOver secondInstallation stopKubelet".split(" "),
  ..."restartKubelet emptyLists loseSocket reboot release wait wait".split(" "),
  ...Array(5).fill("admit"),
];

/** The longest that the daemon goes without asking the kubelet, while a grant waits on the answer. */
const POLL_MS = 35_000;

/** The `pick` that restarts every container. */
export const ALL = 63;

/** Device files that come with other hardware, and that any number of pods may have. */
const COMMON = ["/dev/vfio/vfio", "/dev/kfd"];

/**
 * One history of a node. A subclass has the `world`, six `configs`, an `otherInstallation` and the
 * `events` of its hardware. It judges promise 1 in `admitted` and `started`, and promise 3 in
 * `mustStart`. Promise 2 is judged here.
 *
 * A pod has `running`, the device files that its container started with, for as long as that runs.
 */
export class Play {
  pods = [];
  standbys = [];
  kubeletUp = true;
  /** What deleted pods were granted and could open. No call tells the daemon that a pod has gone. */
  deleted = [];
  /** What has happened so far, which is shown if a promise is broken. */
  story = [];

  steps = {
    edit: (n) => this.rig.configure(this.config = this.configs[n]),
    restartDaemon: (n, extra) =>
      this.rig.restartDaemon(
        () => extra % 2 && this.events.swap(extra % 6, extra >> 1),
        this.config = extra % 3 ? this.config : this.configs[n],
      ),
    standby: async (n) =>
      this.standbys.push([await this.rig.another(this.configs[n]), this.configs[n]]),
    takeOver: async () => {
      if (this.standbys.length === 0) return;
      await this.rig.daemon.close();
      [this.rig.daemon, this.config] = this.standbys.shift();
    },
    secondInstallation: async () => this.other ??= await this.rig.another(this.otherInstallation),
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
        for (const pod of this.deleted) pod.running = undefined;
        for (const pod of this.pods) this.stop(pod);
        for (const pod of this.rig.claims.pods) pod.isPrepared = false;
        if (extra % 2) await this.steps.restartKubelet();
      }, this.config);
      if (!this.kubeletUp) await this.steps.restartKubelet();
    },
    admit: (n, extra) => this.admit(n, extra),
    monitor: async (_, extra) => {
      await this.rig.settle(100);
      const all = this.rig.claims.published();
      if (all.length > 0) await this.claim({ ...all[extra % all.length], adminAccess: true });
    },
    release: (_, extra) => this.release(this.pods[extra % this.pods.length]),
    wait: (n) => this.rig.settle([100, SETTLE_MS, SETTLE_MS, END_MS, END_MS, 60_000][n]),
  };

  async closeOthers() {
    await Promise.all(
      [this.other, ...this.standbys.splice(0).map(([d]) => d)].map((d) => d?.close()),
    );
    this.other = undefined;
  }

  async run(steps, isCalm) {
    for (const n of [0, 1]) await this.admit(n, steps[0]?.[3] ?? 0);
    for (const [kind, n, extra, pick] of steps) {
      this.story.push(`${kind} ${n} ${extra}`);
      await (this.steps[kind] ?? this.events[kind])(n, extra);
      await this.restartContainers(isCalm ? pick & extra & (pick >> 1) : pick);
    }
    this.story.push("finish");
    await this.finish();
  }

  startRig(config, options) {
    return startRig(config, this.world.host, options);
  }

  count(what) {
    this.tally[what] = (this.tally[what] ?? 0) + 1;
  }

  /** Called whenever the daemon has had a chance to see the hardware. */
  notice() {}

  /** Starts a pod on one of the IDs or published devices that are free. */
  async admit(n, extra) {
    const { rig } = this;
    await rig.settle(100);
    const taken = (resource, id) => this.pods.some((pod) => pod.ids[resource]?.includes(id));
    const free = rig.kubelet.resources().flatMap((resource) =>
      rig.view(resource).healthy.filter((id) => !taken(resource, id)).map((id) => [resource, id])
    );
    const published = rig.claims.free(), choice = (n + extra) % (free.length + published.length);
    if (choice >= free.length) return await this.claim(published[choice - free.length]);
    if (free.length === 0) return;
    const [resource, id] = free[choice];
    const shared = rig.view(resource).devices.some((device) =>
      device.id === `${id.replace(/#\d$/, "")}#1`
    );
    const wasMisled = this.hearFromApiServer();
    const pod = await rig.admit(resource, [id]).catch((error) =>
      assert.ok(wasMisled, error.message)
    );
    if (!pod) return;
    this.count("admitted");
    this.enrol(Object.assign(pod, { resource, id, shared }));
    if (pod.waiting === undefined) this.start(pod);
    else this.judgeRefusal(pod, pod.waiting);
  }

  /** Starts a pod whose claim has a device that the scheduler takes for free, or any with `adminAccess`. */
  async claim(device) {
    const { rig } = this, { resource, id } = device;
    if (!this.kubeletUp) return;
    // A daemon that starts with no `dra` leaves the last one's slices for the kubelet to delete.
    const hasDriver = await rig.claims.call(device.driver, () => true).catch(() => false);
    if (!hasDriver && !/dra: true/.test(Object.values(this.config))) return;
    const shared =
      rig.api.slices.devices().filter(({ pool, attributes }) =>
          pool === device.pool && attributes.id.string === id
        ).length > 1 ||
      [rig.daemon, ...this.standbys.map(([d]) => d)].some((daemon) =>
        rig.served(resource, daemon)?.plugin.snapshot.offers.some(({ hardware: h }) =>
          h?.name === id && h.count > 1
        )
      );
    const wasMisled = this.hearFromApiServer();
    const pod = rig.claims.allocate([device]);
    const refusal = await rig.during(pod.prepare()).catch((error) => error.message);
    if (refusal) {
      const isExclusive = device.adminAccess && /adminAccess is refused/.test(refusal);
      assert.ok(wasMisled || isExclusive, refusal);
      if (isExclusive) this.count("refusedMonitor");
      return await pod.release();
    }
    this.count(device.adminAccess ? "monitored" : "claimed");
    this.enrol(Object.assign(pod, { resource, id, shared }));
    this.start(pod);
  }

  /**
   * A kubelet that admits a pod has heard from the API server, so its list is true again. Returns
   * whether it has been empty so lately that the daemon may still be offering what a pod holds.
   */
  hearFromApiServer() {
    if (this.list.answer !== undefined) this.lastEmpty = this.rig.clock.now();
    this.list.answer = undefined;
    return this.rig.clock.now() - this.lastEmpty <= POLL_MS;
  }

  enrol(pod) {
    this.pods.push(pod);
    pod.granted = this.nodesIn(pod, { cdi: true });
    this.admitted(pod);
    this.notice();
  }

  async release(pod) {
    if (!pod) return;
    this.story.push(`  ${pod.name} is deleted`);
    this.pods.splice(this.pods.indexOf(pod), 1);
    this.deleted.push({ granted: pod.granted, running: pod.running });
    this.stop(pod);
    // A driver whose last claim ends may give way to a standby mid-call. The kubelet calls again.
    await pod.release()?.catch(async (error) => {
      assert.match(error.message, /Connection dropped/);
      await this.rig.settle(SETTLE_MS);
      await pod.release();
    });
  }

  about(pod) {
    return `${pod.resource} ${pod.id} ${JSON.stringify(this.rig.inside(pod))}`;
  }

  /** The device files that a runtime would now put in a pod's container, each `at` its path there. */
  nodesIn(pod, runtime = pod.nodes.length > 0 ? this.runtime : { cdi: true }) {
    const inside = Object.entries(this.rig.inside(pod, runtime));
    const nodes = inside.filter(([, path]) => !COMMON.includes(path)).map(([at, path]) => {
      const node = this.world.at(path);
      assert.ok(node, `${this.about(pod)} has nothing at ${at}`);
      return { at, ...node };
    });
    assert.ok(nodes.length > 0, `${this.about(pod)} has no device`);
    return nodes;
  }

  /**
   * What a container can open now. It keeps the numbers that it started with, and the kernel gives
   * them out again. `was` is what the number stood for at the start.
   */
  opens({ running = [] }) {
    return this.world.files().flatMap((node) => {
      const was = running.find(({ number }) => number === node.number);
      return was ? { ...node, was, isReused: was.stamp !== node.stamp } : [];
    });
  }

  start(pod) {
    const nodes = this.nodesIn(pod);
    this.story.push(`  ${pod.name} starts: ${this.about(pod)}`);
    this.started(pod, nodes);
    pod.running = nodes;
    this.judgeSharing(pod);
    pod.hasRun = true;
  }

  stop(pod) {
    pod.running = undefined;
  }

  /** Promise 2, on all the containers that are running. `starter` is one that has just started. */
  judgeSharing(starter) {
    const open = this.pods.flatMap((pod) => this.opens(pod).map((node) => ({ ...node, pod })));
    for (const [i, a] of open.entries()) {
      for (const b of open.slice(0, i).filter((b) => b.pod !== a.pod && overlap(a, b))) {
        assert.ok(
          this.mayShare(a.pod, b.pod) || this.isBeyondHelp(a, b, starter) ||
            this.isBeyondHelp(b, a, starter),
          `${this.about(a.pod)} can open ${a.parts[0]} as ${a.path}, and ` +
            `${this.about(b.pod)} can open ${b.parts[0]} as ${b.path}`,
        );
      }
    }
    if (!starter && open.some(({ thing, was }) => thing.name !== was.thing.name)) {
      this.count("stale");
    }
  }

  /** Raising a resource's count is how to share what its pods hold. */
  mayShare(a, b) {
    return (a.shared && b.shared) || (a.resource === b.resource && (a.shared || b.shared));
  }

  /** Whether nothing could have kept a stale container's number from leading to a pod's device. */
  isBeyondHelp(stale, { pod, thing }, starter) {
    if (!stale.isReused) return false;
    // The kernel moved the number under two containers that were running already.
    if (pod !== starter) return true;
    // A claim's container has no start check, so the daemon cannot know which numbers it has.
    if (stale.pod.claim) return true;
    // Only exclusive hardware is kept from a stale container's reach.
    if (pod.shared) return true;
    // A pod that has had its device keeps it, whoever has come by its number. But if that number
    // leads to the stale container's own device again, only a twin can excuse the start.
    const isItsOwn = stale.parts[0] === stale.was.parts[0];
    return pod.hasRun && (!isItsOwn || thing.name !== pod.granted[0].thing.name);
  }

  /** Promise 3. A pod that has never run may also wait for a stale container to end. */
  judgeRefusal(pod, refusal) {
    this.story.push(`  ${pod.name} waits: ${refusal.replace(/.*?The device/, "")}`);
    const wanted = this.world.files().filter(({ thing }) =>
      thing.name === pod.granted[0].thing.name
    );
    const isInReach = [...this.pods, ...this.deleted].flatMap((other) => this.opens(other))
      .some((node) => node.isReused && wanted.some((own) => overlap(own, node)));
    if (!pod.hasRun && isInReach) return this.count("waitedForStale");
    assert.ok(!this.mustStart(pod), `${pod.resource} ${pod.id}: ${refusal}`);
  }

  /** Lets the daemon see the host as it is now, and judges the containers that are running. */
  async look() {
    await this.rig.settle();
    const things = this.world.all().map(({ name, place, port, parts }) =>
      `${name}@${basename(String(place ?? port ?? ""))}=${Object.keys(parts).map(basename)}`
    );
    this.story.push(`  host: ${things.join(" ")}`);
    this.notice();
    this.judgeSharing();
  }

  /** Restarts the containers whose bits are set in `pick`. The others run on, stale or not. */
  async restartContainers(pick) {
    const { rig } = this;
    await this.look();
    for (const [i, pod] of this.pods.entries()) {
      // The kubelet skips the start check until a plugin has registered.
      if (!this.isServed(pod) || !((pick >> i % 6) & 1)) continue;
      this.stop(pod);
      const restart = () => rig.restart(pod).then(() => undefined, (error) => error.message);
      let refusal = await restart();
      const grace = refusal && this.mustStart(pod) && this.graceFor(pod, refusal);
      if (grace) {
        this.count("retried");
        await rig.settle(grace);
        refusal = await restart();
      }
      this.count(refusal ? "refused" : "started");
      if (refusal === undefined) this.start(pod);
      else this.judgeRefusal(pod, refusal);
    }
  }

  /** How long a refusal may last though the device is there, if it may at all. The kubelet retries. */
  graceFor(pod, refusal) {
    // A start check waits for a stick to settle, or for one daemon to take over from another. A
    // claim has none, so its start fails meanwhile.
    if (pod.claim) return SETTLE_MS;
    // Two installations find out separately that the device's last pod has gone.
    const hadAPod = this.deleted.some(({ granted }) =>
      granted.some((node) => pod.granted.some((own) => overlap(own, node)))
    );
    return this.other && hadAPod && /may still hold/.test(refusal) ? POLL_MS : undefined;
  }

  isServed(pod) {
    return pod.claim ? this.kubeletUp : this.rig.view(pod.resource).connected;
  }

  /** Lets the kubelet come back, checks promise 3, and then that the pods leave nothing held. */
  async finish() {
    const { rig } = this;
    await this.closeOthers();
    this.list.answer = undefined;
    await this.steps.restartKubelet();
    await rig.settle(35_000);
    for (const pod of this.pods) {
      assert.ok(this.isServed(pod), `${pod.resource} is not served`);
    }
    await this.restartContainers(ALL);
    for (const pod of [...this.pods]) await this.release(pod);
    await rig.settle(35_000 + END_MS);
    const byPlugin = Object.keys(this.config).filter((name) =>
      !/dra: true/.test(this.config[name])
    );
    const published = () => rig.claims.free().map(({ name }) => name).sort();
    const healthy = () => [...byPlugin.map((name) => rig.view(name).healthy), published()];
    const after = healthy();
    assert.deepEqual(
      rig.kubelet.resources().filter((name) => rig.view(name).connected),
      byPlugin.map((name) => `t.io/${name}`).sort(),
    );
    await rig.restartDaemon(() => rig.host.unplug(STATE), this.config);
    await rig.settle(SETTLE_MS);
    assert.deepEqual(after, healthy());
  }
}

/**
 * Plays seeded histories, in which `events` names the hardware's events as often as they should
 * come. Each of `expected` must have been counted a few times, or the run has proved little.
 */
export async function playHistories(context, Subclass, events, expected) {
  const tally = {}, bits = fc.noBias(fc.nat(ALL)), choice = fc.noBias(fc.nat(5));
  const kind = fc.noBias(fc.constantFrom(...events.split(" "), ...STEPS));
  const steps = fc.array(fc.tuple(kind, choice, bits, bits), { maxLength: 30, size: "max" });
  const setting = fc.record({
    first: choice,
    cdi: fc.boolean(),
    checkpoint: fc.boolean(),
    // In a calm history few containers restart, so a stale one lives through many steps.
    isCalm: fc.boolean(),
  });
  await fc.assert(
    fc.asyncProperty(setting, steps, async ({ first, cdi, checkpoint, isCalm }, steps) => {
      const play = new Subclass(), config = play.configs[first];
      await using rig = await play.startRig(config, { checkpoint });
      Object.assign(play, { rig, config, tally, runtime: { cdi }, list: interceptList(rig) });
      await play.run(steps, isCalm).catch((cause) => {
        throw new Error([cause.message, ...play.story].join("\n"), { cause });
      });
    }),
    { seed: Number(process.env.SEED ?? 9), numRuns: Number(process.env.RUNS ?? 24) },
  );
  context.diagnostic(JSON.stringify(tally));
  for (const what of ["admitted", "started", "refused", ...expected]) {
    assert.ok(tally[what] >= 5, `${JSON.stringify(tally)} proves little about ${what}`);
  }
}
