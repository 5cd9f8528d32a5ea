import fc from "fast-check";
import assert from "node:assert/strict";
import process from "node:process";
import { END_MS, interceptList, NO_PODS, SETTLE_MS, startRig, STATE } from "./rig.ts";

const STEPS = [
  ..."edit edit restartDaemon standby takeOver secondInstallation stopKubelet".split(" "),
  ..."restartKubelet emptyLists loseSocket reboot release wait wait".split(" "),
  ...Array(5).fill("admit"),
];

/**
 * One history of a node. A subclass has the `world`, six `configs`, an `otherInstallation` and the
 * `events` of its hardware. It judges each container in `admitted`, `started` and `mustStart`.
 */
export class Play {
  pods = [];
  standbys = [];
  kubeletUp = true;

  steps = {
    edit: (n) => this.rig.configure(this.config = this.configs[n]),
    restartDaemon: (n, extra) =>
      this.rig.restartDaemon(
        () => extra % 2 && this.events.swap(extra, extra >> 1),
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
        for (const pod of this.rig.claims.pods) pod.isPrepared = false;
        if (extra % 2) await this.steps.restartKubelet();
      }, this.config);
      if (!this.kubeletUp) await this.steps.restartKubelet();
    },
    admit: (n, extra) => this.admit(n, extra),
    release: (_, extra) => this.pods.splice(extra % (this.pods.length || 1), 1)[0]?.release(),
    wait: (n) => this.rig.settle([100, SETTLE_MS, SETTLE_MS, END_MS, END_MS, 60_000][n]),
  };

  async closeOthers() {
    await Promise.all(
      [this.other, ...this.standbys.splice(0).map(([d]) => d)].map((d) => d?.close()),
    );
    this.other = undefined;
  }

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
    const [resource, id] = free[choice],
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
    this.pods.push(Object.assign(pod, { resource, id, shared }));
    this.admitted(pod);
    this.started(pod);
  }

  /** Starts a pod whose claim has a device that the scheduler takes for free. */
  async claim(device) {
    const { rig } = this, { resource, id } = device;
    if (!this.kubeletUp) return;
    const shared =
      rig.api.devices().filter(({ pool, attributes }) =>
          pool === device.pool && attributes.id.string === id
        ).length > 1 ||
      [rig.daemon, ...this.standbys.map(([d]) => d)].some((daemon) =>
        rig.served(resource, daemon)?.plugin.snapshot.offers.some(({ hardware: h }) =>
          h?.name === id && h.count > 1
        )
      );
    this.blind ||= this.list.answer !== undefined;
    this.list.answer = undefined;
    const pod = rig.claims.allocate([device]);
    const refusal = await rig.during(pod.prepare()).catch((error) => error.message);
    if (refusal) return (assert.ok(this.blind, refusal), await pod.release());
    this.tally.claimed = (this.tally.claimed ?? 0) + 1;
    this.pods.push(Object.assign(pod, { resource, id, shared }));
    this.admitted(pod);
    this.started(pod);
  }

  /** Restarts some of the containers, and with `all` holds them to promise 3 as well. */
  async restartContainers(pick, all) {
    const { rig } = this;
    await rig.settle();
    for (const [i, pod] of this.pods.entries()) {
      // The kubelet skips the start check until a plugin has registered.
      const isServed = pod.claim ? this.kubeletUp : rig.view(pod.resource).connected;
      if (!all && (!isServed || (pick >> i) % 2)) continue;
      assert.ok(isServed, `${pod.resource} is not served`);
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
    for (const pod of this.pods) await pod.release();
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

/** Plays seeded histories, in which `events` names the hardware's events as often as they should come. */
export async function playHistories(Subclass, events) {
  const tally = { admitted: 0, started: 0, refused: 0 };
  const step = fc.tuple(fc.constantFrom(...events, ...STEPS), fc.nat(5), fc.nat(63));
  const steps = fc.array(step, { maxLength: 30, size: "max" });
  const setting = fc.record({ first: fc.nat(5), cdi: fc.boolean(), checkpoint: fc.boolean() });
  await fc.assert(
    fc.asyncProperty(setting, steps, async ({ first, cdi, checkpoint }, steps) => {
      const play = new Subclass(), config = play.configs[first];
      await using rig = await startRig(config, play.world.host, { checkpoint });
      Object.assign(play, { rig, config, tally, runtime: { cdi }, list: interceptList(rig) });
      for (const n of [0, 1]) await play.admit(n, first);
      for (const [kind, n, extra] of steps) {
        await (play.steps[kind] ?? play.events[kind])(n, extra);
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
  return tally;
}
