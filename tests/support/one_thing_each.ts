// The judge of promises 1 and 3 for histories in which each pod is granted one physical thing.
import assert from "node:assert/strict";
import { Play } from "./play.ts";
import { SETTLE_MS } from "./rig.ts";

/** The resource that asks for whatever is in a port, and not for one device. */
const BY_PORT = "t.io/slot";
const LINKS = /^\/dev\/(by-id|disk|mapper)\//;

/**
 * A subclass has the `names` of the things that come and go, the `pairs` of them that swap, and
 * `slotOf`, which says how to plug one thing where another was. Each pod has:
 *
 * - `last`, the plug that its container last started with;
 * - `doubles`, the other things since then that nobody could have told from that one;
 * - `places`, where its device or one of those has been since then;
 * - `hasTwin`, whether its device's name has been seen on two things at once.
 */
export class OneThingEach extends Play {
  /** The looks that two things have shown at once, whether or not a pod had one of them then. */
  twinned = new Set();

  events = {
    plug: (n, extra) => this.world.plug(this.nameOf(n, extra), extra),
    unplug: (n, extra) => this.world.unplug(this.nameOf(n, extra)),
    move: (n, extra) => [this.events.unplug(n, extra), this.events.plug(n, extra)],
    detach: (n, extra) => this.world.detach(this.nameOf(n, extra)),
    swap: (n, extra) => this.unplugPair(n, extra).forEach((plugBack) => plugBack()),
    /** Two things go, and containers restart while only one of them has come back. */
    trickle: async (n, extra) => {
      for (const plugBack of this.unplugPair(n, extra)) {
        await this.look();
        plugBack();
        await this.restartContainers(extra >> 2);
      }
    },
    /** A running container's device goes, another gets its numbers, and new pods come for that. */
    usurp: async (n, extra) => {
      const running = this.pods.filter((pod) => pod.running && this.names.includes(pod.last.name));
      if (running.length === 0) return;
      const { name } = running[n % running.length].last;
      const others = this.names.filter((other) => other !== name);
      const usurper = others[extra % others.length], was = this.world.things.get(usurper);
      this.world.unplug(name);
      this.world.unplug(usurper);
      this.world.plug(usurper, was ? this.slotOf(was) : extra);
      await this.look();
      await this.rig.settle(SETTLE_MS);
      for (const i of [0, 1]) await this.admit(n + i, extra);
    },
  };

  nameOf(n, extra) {
    return this.names[(n + 6 * (extra >> 3)) % this.names.length];
  }

  /** Returns a way to plug each back: in either order, and in its own place or in the other's. */
  unplugPair(n, extra) {
    const names = this.pairs[n % this.pairs.length].split(" ");
    const things = names.flatMap((name) => this.world.things.get(name) ?? []);
    for (const { name } of things) this.world.unplug(name);
    if (extra % 2) things.reverse();
    const places = extra % 8 < 6 ? things : things.toReversed();
    return things.map(({ name }, i) => () => this.world.plug(name, this.slotOf(places[i])));
  }

  admitted(pod) {
    const [{ at, thing }] = pod.granted;
    if (pod.id === "bundle" || pod.id.startsWith("/dev/")) {
      pod.path = pod.id === "bundle" ? at : pod.id;
    }
    pod.isLink = LINKS.test(pod.path);
    this.remember(pod, thing);
  }

  remember(pod, thing) {
    Object.assign(pod, { last: thing, doubles: new Set(), places: new Set([thing.place]) });
  }

  /** The device file that a pod's path leads to now. */
  nodeAtPath({ path }) {
    const { target } = this.world.host.entry(path) ?? {};
    return this.world.at(target?.replace(/^(\.\.\/)+/, "/dev/") ?? path);
  }

  notice() {
    const doubled = this.world.all().map(({ look }) => look)
      .filter((look, i, looks) => looks.indexOf(look) < i);
    for (const look of doubled) this.twinned.add(look);
    for (const pod of this.pods) {
      pod.hasTwin ||= doubled.includes(pod.last.look);
      // A claim has no start check, so its container may have a device as soon as it is at its path.
      const isTaken = (thing) =>
        this.couldPassFor(pod, thing) || (pod.claim && this.isPresumed(pod, thing));
      for (const thing of this.world.all().filter(isTaken)) {
        if (thing.name !== pod.last.name) pod.doubles.add(thing);
        pod.places.add(thing.place);
      }
    }
  }

  /** Whether all that can be seen of a thing allows that it is the pod's device, plugged in again. */
  couldPassFor(pod, thing) {
    const { last, places } = pod, own = this.world.things.get(last.name);
    if (pod.resource === BY_PORT) return thing.place === last.place;
    if (pod.isLink && this.nodeAtPath(pod)?.thing === thing) {
      // A link stands for whatever it leads to, unless the pod's own device is plainly still there.
      const isThere = own && this.world.has(`${own.name}/${roleOf(pod.granted[0])}`);
      if (!isThere || (own !== last && own.look === thing.look)) return true;
    }
    if (!looksLike(last, thing)) return false;
    return (thing.isNamed && !pod.hasTwin) || places.has(thing.place);
  }

  /**
   * Whether a thing at the pod's path may be its device in another port. It is not if the pod's own is
   * back in its port, or if it is another pod's and in that pod's port.
   */
  isPresumed(pod, thing) {
    if (!pod.path || this.nodeAtPath(pod)?.thing !== thing || !looksLike(pod.last, thing)) {
      return false;
    }
    return !this.pods.some((other) => {
      const own = this.world.things.get(other.last.name);
      return own && isAtHome(other, own) && (other === pod ? own !== thing : own === thing);
    });
  }

  /** Whether a thing is the pod's own, or one that nothing could have told from it. */
  mayHave(pod, thing) {
    if (pod.resource === BY_PORT) return thing.place === pod.last.place;
    const isOwn = [pod.last, pod.granted[0].thing].some(({ name }) => name === thing.name);
    return isOwn || pod.doubles.has(thing) || this.isPresumed(pod, thing);
  }

  /** Promise 1, on what a container that has just passed its start check really gets. */
  started(pod, nodes) {
    const [{ thing }] = nodes, { last, granted } = pod, about = this.about(pod);
    this.countDrawn(pod);
    assert.ok(nodes.every((node) => node.thing === thing), `${about} mixes two devices`);
    assert.ok(this.mayHave(pod, thing), `${about} got ${thing.name}, not ${last.name}`);
    if (thing.name !== last.name) this.count("gotADouble");
    if (pod.path === undefined && last.went === undefined) assert.equal(thing, last, about);
    const roles = nodes.map(roleOf);
    for (const node of granted) {
      const role = roleOf(node), now = nodes.find(({ at }) => at === node.at);
      assert.ok(roles.includes(role) || !this.world.has(`${thing.name}/${role}`), about);
      // With no CDI name beside the response, nothing can have moved to a granted path.
      if (now && pod.cdi.length === 0) assert.equal(roleOf(now), role, about);
    }
    this.remember(pod, thing);
  }

  /** Whether nothing excuses a refusal: the pod's device is there, can be known, and can be given. */
  mustStart(pod) {
    const { last, granted, doubles } = pod, own = this.world.things.get(last.name);
    this.countDrawn(pod);
    if (!own) return false;
    // A path can only be refused once it leads elsewhere.
    const atPath = pod.path && this.nodeAtPath(pod);
    if (pod.path && atPath?.parts[0] !== `${own.name}/${roleOf(granted[0])}`) return false;
    if (!granted.some((node) => this.world.has(`${own.name}/${roleOf(node)}`))) return false;
    if (own === last) return true;
    if (pod.resource === BY_PORT) return own.place === last.place;
    if ([...doubles].some(({ went }) => went === undefined)) return false;
    const isKnownByName = own.isNamed && !this.twinned.has(own.look);
    return isKnownByName || isAtHome(pod, own);
  }

  /** Counts the hard cases that a start check has really met. */
  countDrawn({ last }) {
    const own = this.world.things.get(last.name), all = this.world.all();
    if (own === last) return;
    if (all.some(({ name, look }) => look === last.look && name !== last.name)) {
      this.count(last.isNamed ? "twinWithOneName" : "twinWithNoSerial");
    }
    const others = all.filter((thing) => thing !== own);
    if (last.wwid && others.some(({ wwid }) => wwid === last.wwid)) this.count("movedWwid");
    if (/virtual\/input/.test(last.place) && others.some(({ place }) => place === last.place)) {
      this.count("swappedVirtual");
    }
  }
}

/** Which of its thing's device files this is, such as "tty" or "p1". */
const roleOf = ({ parts: [own] }) => own.split("/")[1];

/** Whether a thing looks like one that has gone. Two that were there at one time are two things. */
const looksLike = (gone, thing) => thing.look === gone.look && thing.came > gone.went;

/** Whether a thing is in the one place where a pod's device has been since its last start. */
const isAtHome = ({ places }, thing) => places.size === 1 && places.has(thing.place);
