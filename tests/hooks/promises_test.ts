// Plays random histories of a lab on the test kit, and holds `release` to its promises: it never runs while a
// container has the device, no new pod starts before it has finished, and every used device gets it in the end.
// SEED and RUNS make it try other histories.
import assert from "node:assert/strict";
import process from "node:process";
import { test } from "node:test";
import fc from "fast-check";
import { MemoryHost, startNode } from "../../testing.ts";
import { Boards } from "./boards.ts";

const SELECTORS = {
  "by serial": { usb: { vendor: "0403" }, nodes: ["tty"] },
  "by port": { usb: { vendor: "0403" }, nodes: ["tty"], identity: "port" },
  "by path": { path: "/dev/ttyUSB*" },
};
const PORTS = ["1", "2", "3"];
const OWN_PORTS = { A: ["1", "3", "5"], B: ["2", "4"] };
/** They are on either side of the daemon's own times: its polls, its wait at a start, and the deadline below. */
const TIMES_MS = [0, 50, 1500, 6000, 25_000, 70_000];
const RELEASE_MS = 60_000;
const STOP_MS = 2000;

/** A host that tells of each change that the plugin makes to its files. */
class WatchedHost extends MemoryHost {
  onChange = () => {};

  write(path, text) {
    super.write(path, text);
    if (!/_checkpoint$|^\/proc/.test(path)) this.onChange();
  }
  link(path, target) {
    super.link(path, target);
    this.onChange();
  }
  remove(path) {
    super.remove(path);
    this.onChange();
  }
}

const pick = (items, n) => items[n % items.length];

/** One history. Each step is a method that takes two random numbers. */
class Lab {
  story = [];
  /** The program's processes that live, with the oldest first. */
  processes = [];
  /** How the next calls of each hook go. After those, they succeed at once. */
  plans = { release: [], preStart: [], health: [] };
  isCalm = false;
  hasHadClaims = false;

  constructor(setting, tally) {
    this.setting = { ...setting };
    this.count = (what) => tally[what] = (tally[what] ?? 0) + 1;
  }

  async play(steps) {
    const host = new WatchedHost();
    const options = { host, realWaitMs: 0, cdi: this.setting.cdi || this.setting.dra };
    await using node = this.node = await startNode(this.#newProgram(), options);
    this.processes[0].instance = node.plugin;
    this.hardware = ["A", "B"].map((name, i) => {
      // Without a serial only their models tell them apart, and nothing shows that one has moved.
      const look = this.setting.hasSerials ? { serial: name } : { product: `600${i}` };
      return Object.assign(node.plugUsb({ vendor: "0403", product: "6001", ...look }), { name });
    });
    const { shares } = this.setting;
    this.boards = new Boards(this.hardware, { isShared: shares > 1, count: this.count });
    await node.clock.advance(2000);
    for (const [step, a, b] of steps) {
      await this[step](a, b);
      this.#judge();
      if (this.processes.length === 0 && b % 3 > 0) await this.start();
    }
    await this.#finish();
  }

  async admit(a, b) {
    const { node, boards } = this, claim = this.setting.dra ? [, "x", "y"][b % 3] : undefined;
    const user = boards.nextUser(claim), free = node.free("board");
    if (free.length === 0 && !boards.pods.some((one) => one.user === user)) return;
    const limits = { board: a % 2 === 0 && free.length > 0 ? [pick(free, b)] : 1 };
    const init = { limits, runsMs: pick(TIMES_MS, b >> 2) };
    const [main, initContainers] = pick([
      [limits, []],
      [limits, []],
      [limits, [init]],
      [{}, [init]],
      [{}, [{ limits, sidecar: true }]],
    ], a >> 1);
    const name = `pod-${this.story.length}`;
    this.#tell(`admit ${name} ${JSON.stringify({ main, initContainers, claim })}`);
    // The pod may start, and a wipe begin, before `admit` has resolved.
    const pod = () => this.admitted.get(name) ?? node.pods.find((pod) => pod.name === name);
    this.admitting = { pod, user };
    await node.admit(main, { name, initContainers, claim }).then(
      (pod) => this.admitted.set(name, pod),
      ({ message }) => this.#tell(message),
    );
    this.#look();
    this.admitting = undefined;
    if (pod()?.waiting) this.count("refused");
  }
  admitted = new Map();

  async end(a) {
    const one = pick(this.#livePods(), a);
    if (!one) return;
    this.#tell(`end ${one.pod.name}`);
    one.isDeleted = true;
    await one.pod.end();
  }

  /** As a Job's controller does, at once. */
  async replace(a, b) {
    await this.end(a);
    await this.admit(b, a);
  }

  async restart(a) {
    const one = pick(this.#livePods(), a);
    if (!one) return;
    this.#tell(`restart ${one.pod.name}`);
    await one.pod.restart();
  }

  async wait(a) {
    this.#tell(`wait ${pick(TIMES_MS, a)}`);
    await this.node.clock.advance(pick(TIMES_MS, a));
  }

  plan(a, b) {
    const hook = pick(["release", "release", "release", "preStart", "health"], a);
    const ends = pick(["well", "well", "badly", "whatever its signal", "with a reset"], a >> 3);
    this.#tell(`the next ${hook} takes ${pick(TIMES_MS, b)} and ends ${ends}`);
    this.plans[hook].push({ ms: pick(TIMES_MS, b), ends });
  }

  unplug(a, b) {
    this.#soon(b, () => this.#move(pick(this.hardware, a), undefined));
  }

  replug(a, b) {
    this.#soon(b, () => this.#move(pick(this.hardware, a), a >> 1));
  }

  crash(_, b) {
    this.#soon(b, () => this.#kill());
  }

  crashAtAWrite(a) {
    let left = a % 12;
    this.#tell(`crash after ${left + 1} writes`);
    this.node.host.onChange = () => left-- === 0 && (this.count("crashedAtAWrite"), this.#kill());
  }

  async start() {
    if (this.processes.length === 2) return;
    this.#tell(`start the plugin beside ${this.processes.length}`);
    const config = this.#newProgram(), newest = this.processes.at(-1);
    newest.instance = await this.node.startPlugin(config);
    if (newest.instance.state === "standby") this.count("stoodBy");
  }

  /** A rolling update. It may change the mode, under the pods of the other. */
  async update(a) {
    if (a % 4 === 0 && this.setting.cdi && this.processes.length < 2) {
      this.setting.dra = !this.setting.dra;
      this.#tell(`dra: ${this.setting.dra}`);
    }
    await this.start();
    const [oldest] = this.processes;
    if (this.processes.length < 2) return;
    this.#tell("stop the oldest");
    this.stopping = oldest;
    // A hook that ignores its signal is given this long, and then ends with its process.
    const cancel = this.node.clock.after(STOP_MS, () => this.#bury(oldest));
    await oldest.instance.stop();
    cancel();
    this.#bury(oldest);
  }

  async restartKubelet() {
    this.#tell("restart the kubelet");
    await this.node.restartKubelet();
  }

  async reboot(a, b) {
    this.#tell("reboot");
    for (const one of this.processes) this.#bury(one);
    const next = this.newest.process = { isDead: false };
    this.processes.push(next);
    await this.node.reboot(() => a % 3 === 0 && this.#move(pick(this.hardware, b), b >> 1));
    next.instance = this.node.plugin;
    this.count("rebooted");
  }

  /** With no more trouble, every used board is wiped, and each can be had again. */
  async #finish() {
    const { node, boards } = this;
    this.#tell("all is calm");
    this.isCalm = true;
    node.host.onChange = () => {};
    this.hardware.filter(({ isPlugged }) => !isPlugged).forEach((board) => this.#move(board, 0));
    // If the answer to an unprepare was lost in a crash, only a driver can let the pod go.
    this.setting.dra ||= this.hasHadClaims;
    // An instance from before a change of mode would keep serving the other one.
    await this.update(1);
    await this.update(1);
    while (this.#livePods().length > 0) await this.end(0);
    const isDone = () => {
      this.#judge();
      return node.pods.length + boards.dirty.length === 0 &&
        node.free("board").length === 2 * this.setting.shares;
    };
    for (let rounds = 0; rounds < 100 && !isDone(); rounds++) await node.clock.advance(10_000);
    assert.deepEqual(boards.dirty, [], "these were never released");
    assert.ok(isDone(), `free: ${node.free("board")}; pods: ${node.pods.map(({ name }) => name)}`);
  }

  #newProgram() {
    const program = this.newest = { process: { isDead: false } };
    const { selector, dra, shares, hasHealth } = this.setting;
    this.processes.push(program.process);
    this.hasHadClaims ||= dra;
    const board = {
      ...SELECTORS[selector],
      ...{ dra, count: shares, timeoutsMs: { release: RELEASE_MS } },
      release: (device, signal) => this.#release(device, signal, program.process),
      preStart: (_, signal) => this.#work("preStart", signal),
      ...hasHealth && { health: (_, signal) => this.#work("health", signal).then(() => {}) },
    };
    return { domain: "t.io", resources: { board } };
  }

  async #release({ nodes: [{ localPath }] }, signal, process) {
    const board = this.hardware.find(({ files }) => files.includes(localPath));
    if (!board) throw new Error(`${localPath} has gone`);
    this.#tell(`a wipe of ${board.name} begins`);
    const end = this.boards.beginWipe(board, process), { moves } = board;
    let isClean = false;
    try {
      const ends = await this.#work("release", signal);
      if (board.moves !== moves) throw new Error("the board was pulled out");
      if (ends === "with a reset" && !process.isDead) (board.unplug(), board.plug());
      isClean = true;
    } finally {
      this.#tell(`a wipe of ${board.name} ends ${isClean ? "well" : "badly"}`);
      end({ isClean });
    }
  }

  /** Plays the next plan of a hook. */
  async #work(hook, signal) {
    const { ms = 0, ends = "well" } = this.isCalm ? {} : this.plans[hook].shift() ?? {};
    await new Promise((resolve, reject) => {
      if (ms === 0) return resolve();
      this.node.clock.after(ms, resolve);
      if (ends !== "whatever its signal") signal.onabort = () => reject(signal.reason);
    });
    if (ends === "badly") throw new Error("it is planned to fail");
    return ends;
  }

  /** Pulls a board out and, given a number that picks a port, plugs it in there. */
  #move(board, choice) {
    board.unplug();
    board.moves = (board.moves ?? 0) + 1;
    const isFree = (port) => !this.hardware.some((one) => one.isPlugged && one.place === port);
    // A board with no serial cannot be told from another that takes its port.
    const ports = this.setting.hasSerials ? PORTS : OWN_PORTS[board.name];
    if (choice !== undefined) board.plug(pick(ports.filter(isFree), choice));
    this.#tell(
      `${board.name} is ${board.isPlugged ? `in ${board.place} as ${board.files}` : "out"}`,
    );
  }

  #kill() {
    const { plugin } = this.node;
    if (plugin.state === "ended") return;
    this.#tell("crash");
    plugin.crash();
    // One that is stopping may have been buried already, and the next must not be taken for it.
    this.#bury(this.stopping?.instance === plugin ? this.stopping : this.processes[0]);
  }

  #bury(process) {
    this.#look();
    process.isDead = true;
    this.processes = this.processes.filter((other) => other !== process);
  }

  /** Does something now, or in the middle of a later step. */
  #soon(choice, act) {
    if (choice % 2 === 0) return act();
    this.node.clock.after(pick(TIMES_MS, choice >> 1), () => this.isCalm || act());
  }

  #livePods() {
    return this.boards.pods.filter(({ pod, isDeleted }) =>
      !isDeleted && !pod.isGone && !pod.failure
    );
  }

  #look() {
    const { boards, admitting } = this, pod = admitting?.pod();
    if (pod && !boards.pods.some((one) => one.pod === pod)) boards.add(pod, admitting.user);
    boards?.look();
  }

  #tell(what) {
    this.#look();
    this.story.push(`${this.node.clock.now()}: ${what}`);
  }

  #judge() {
    this.#look();
    assert.deepEqual(this.boards.faults, []);
  }
}

const STEPS = [
  ...["admit", "admit", "admit", "replace", "replace", "replace", "end", "end", "restart"],
  ...["wait", "wait", "wait", "plan", "plan", "plan", "unplug", "replug", "replug"],
  ...["crash", "crashAtAWrite", "crashAtAWrite", "start", "update", "restartKubelet", "reboot"],
];
/** Each of these must have happened a few times, or the run has proved little. */
const EXPECTED = ["reused", "shared", "restarted", "refused", "wiped", "wipeFailed"]
  .concat("crashedAtAWrite", "stoodBy", "rebooted");

for (const [mode, dra] of [["a device plugin", false], ["DRA", true]]) {
  test(`under ${mode}, no history wipes a device in use, or hands one on unwiped`, async (t) => {
    const tally = {}, any = (...values) => fc.noBias(fc.constantFrom(...values));
    const number = fc.noBias(fc.nat(359));
    const setting = fc.record({
      selector: any(...Object.keys(SELECTORS)),
      shares: any(1, 1, 2),
      cdi: any(true, true, false),
      hasHealth: any(false, true),
      hasSerials: any(true, true, false),
    });
    const steps = fc.array(fc.tuple(any(...STEPS), number, number), { maxLength: 50, size: "max" });
    await fc.assert(
      fc.asyncProperty(setting, steps, async (setting, steps) => {
        const lab = new Lab({ ...setting, dra }, tally);
        await lab.play(steps).catch((cause) => {
          throw new Error([cause.message, ...lab.story].join("\n"), { cause });
        });
      }),
      { seed: Number(process.env.SEED ?? 21), numRuns: Number(process.env.RUNS ?? 30) },
    );
    t.diagnostic(JSON.stringify(tally));
    for (const what of EXPECTED) {
      assert.ok(tally[what] >= 3, `${JSON.stringify(tally)} proves little about ${what}`);
    }
  });
}
