// Checks of the calls that the kubelet makes for a container. A check fails for what would break or
// strand pods on a real kubelet, and warns of flaws that working plugins have.

import { messageOf, quote } from "../../core/errors.ts";
import { equal } from "../../core/values.ts";
import { Calls, isUnanswered } from "./calls.ts";
import { type Check, fail, type Outcome, pass, skip, warn } from "./check.ts";
import { collision, judgeGrant } from "./grants.ts";
import type { Harness } from "./harness.ts";
import { watchForLapse } from "./lapse.ts";
import { PROMPT_MS, QUIET_MS } from "./limits.ts";
import { relaunch } from "./starting.ts";

/** The most devices of one resource that are allocated one by one. */
const MOST_TRIED = 100;

/** One resource, as a check of its calls sees it. */
interface Subject {
  readonly harness: Harness;
  readonly calls: Calls;
  readonly resource: string;
  readonly healthy: readonly string[];
  /** Its first and last healthy IDs, which are the likeliest to be different hardware. */
  readonly ends: readonly string[];
}

/** Judges each resource that has `least` healthy devices, and gives the worst outcome. */
async function ofEach(
  harness: Harness,
  least: 0 | 1 | 2,
  judge: (subject: Subject) => Promise<Outcome | undefined>,
): Promise<Outcome> {
  let warning: Outcome | undefined, tried = false;
  for (const resource of harness.resources) {
    // A call that the kubelet would not make may have crashed it.
    const fault = harness.connected() ? undefined : await relaunch(harness);
    if (fault) return fail(fault);
    const { healthy } = harness.kubelet.view(resource);
    if (healthy.length < least) continue;
    tried = true;
    const ends = [...new Set([...healthy.slice(0, 1), ...healthy.slice(-1)])];
    const calls = Calls.of(harness, resource);
    const flaw = await judge({ harness, calls, resource, healthy, ends })
      .catch((error) => fail(messageOf(error)));
    if (flaw === undefined) continue;
    const named = { ...flaw, detail: `${resource}: ${flaw.detail}` };
    if (flaw.verdict === "fail") return named;
    warning ??= named;
  }
  if (tried) return warning ?? pass();
  return skip(`it needs ${least === 1 ? "a healthy device" : "two healthy devices"}`);
}

/**
 * Gives a plugin whose connection broke the time to exit, so that no later call races with that.
 */
async function afterCall(harness: Harness, error: unknown): Promise<void> {
  if (isUnanswered(error) || !harness.connected()) {
    await harness.until(() => !harness.plugin.running, QUIET_MS);
  }
}

/**
 * Fails if an optional call that the plugin asks for fails. Warns if it does not ask for a call
 * that it seems to want, or prefers an ID that was not on offer.
 */
async function options({ harness, calls, resource, ends }: Subject): Promise<Outcome | undefined> {
  const { prefer, preStart } = calls.options, first = ends.slice(0, 1);
  const preferred = prefer && ends.length > 0 ? await calls.prefer(ends) : [];
  // The kubelet starts no container whose Allocate failed.
  if (preStart && ends.length > 0 && await calls.allocate(first).catch(() => false)) {
    await calls.preStart(first);
  }
  const claimed = harness.seen("registered").findLast((e) => e.resource === resource)?.claimed;
  if ((claimed?.preStart && !preStart) || (claimed?.prefer && !prefer)) {
    return warn(
      "Register asks for a call that GetDevicePluginOptions does not, and only that counts",
    );
  }
  const stranger = preferred.find((id) => !ends.includes(id));
  if (stranger !== undefined) return warn(`it prefers ${quote(stranger)}, which was not on offer`);
  if (prefer || ends.length === 0) return undefined;
  const unasked = await calls.prefer(ends, PROMPT_MS).catch((error) => afterCall(harness, error));
  if (!unasked?.length) return undefined;
  return warn("it has preferences, but does not ask the kubelet to call for them");
}

/**
 * Allocates each healthy device alone, up to 100 for each resource, or only the first and the last
 * if a call takes over 3 s. Fails if one is refused, hangs for 60 s, or gets an answer that no
 * container could start with. For half a second afterwards it watches for an exit or an ended
 * stream. Warns if no device is healthy.
 */
async function allocateEach(harness: Harness): Promise<Outcome> {
  const healthyOf = (resource: string) => harness.kubelet.view(resource).allocatable;
  const total = () => harness.resources.reduce((sum, resource) => sum + healthyOf(resource), 0);
  await harness.until(() => total() > 0, PROMPT_MS);
  let tried = 0;
  const outcome = await ofEach(harness, 1, async (subject) => {
    const { healthy, ends } = subject, step = Math.ceil(healthy.length / (MOST_TRIED - 1));
    let warning: Outcome | undefined, slow = false;
    for (const id of new Set([...ends, ...healthy.filter((_, i) => i % step === 0)])) {
      if (slow && !ends.includes(id)) break;
      const started = harness.clock.now();
      const flaw = await judgeGrant(subject, [id]).catch((error) => fail(messageOf(error)));
      const named = flaw && { ...flaw, detail: `for ${quote(id)}, ${flaw.detail}` };
      if (named?.verdict === "fail") return named;
      warning ??= named;
      slow ||= harness.clock.now() - started > PROMPT_MS;
      tried++;
    }
    return warning;
  });
  if (outcome.verdict === "skip") return warn("Allocate was not tried, as no device is healthy");
  if (outcome.verdict === "fail") return outcome;
  const lapse = await watchForLapse(harness, { ms: QUIET_MS, when: "just after Allocate" });
  if (lapse || outcome.verdict === "warn") return lapse ?? outcome;
  const empty = harness.resources.filter((resource) => healthyOf(resource) === 0).join(", ");
  const untried = empty && `; Allocate was not tried for ${empty}, with no healthy device`;
  return pass(`${tried} of ${total()} tried${untried}`);
}

/** Warns if an ID that was never listed is granted, or hangs or crashes the plugin. */
function allocateUnknown({ harness, calls }: Subject): Promise<Outcome | undefined> {
  return calls.allocate(["no-such-device"]).then(
    () => warn("it granted an ID that it never listed"),
    async (error) => {
      await afterCall(harness, error);
      if (harness.plugin.ending) return warn(`${harness.plugin.ending} at an unknown ID`);
      return isUnanswered(error) ? warn(messageOf(error)) : undefined;
    },
  );
}

/**
 * Fails unless two IDs together get the device files of both. A refusal passes if the two would
 * collide at one container path, and is only a warning if they are shares of one device.
 */
async function allocateSeveral(subject: Subject): Promise<Outcome | undefined> {
  const { calls, ends } = subject, alone = [];
  for (const id of ends) alone.push(await calls.allocate([id]));
  let both;
  try {
    both = await calls.allocate(ends);
  } catch (error) {
    if (isUnanswered(error)) throw error;
    // Refusing is right for devices that cannot share a container.
    if (collision(alone)) return undefined;
    // A second share of one device gives a container nothing, so some plugins refuse it.
    return (equal(alone[0], alone[1]) ? warn : fail)(`for two IDs, ${messageOf(error)}`);
  }
  const missing = alone.flatMap(({ nodes }) => nodes)
    .find(({ path }) => !both.nodes.some((node) => node.path === path));
  if (missing) return fail(`the answer for two IDs lacks ${quote(missing.path)}`);
  // What is wrong with one ID alone is for the allocate check to report.
  for (const id of ends) if (await judgeGrant(subject, [id]).catch(() => true)) return undefined;
  const flaw = await judgeGrant(subject, ends);
  return flaw && { ...flaw, detail: `for two IDs, ${flaw.detail}` };
}

/** Fails if an answer has two host paths at one container path. */
async function containerPaths({ calls, ends }: Subject): Promise<Outcome | undefined> {
  for (const ids of [...ends.map((id) => [id]), ends]) {
    try {
      const fault = collision([await calls.allocate(ids)]);
      if (fault) return fail(fault);
    } catch (error) {
      if (isUnanswered(error)) throw error;
    }
  }
  return undefined;
}

/** Checks of the calls that the kubelet makes for a container. */
export const CALL_CHECKS: readonly Check[] = [{
  name: "options",
  impact: "The kubelet makes a call that fails every pod, or never makes one that is needed.",
  needs: "lists",
  run: (harness) => ofEach(harness, 0, options),
}, {
  name: "allocate",
  impact: "A bad answer fails a pod or its container, and a hung call stalls every new pod.",
  needs: "lists",
  run: allocateEach,
}, {
  name: "allocate-unknown",
  impact: "A pod that is admitted as its device goes away starts without it.",
  needs: "lists",
  run: (harness) => ofEach(harness, 0, allocateUnknown),
}, {
  name: "allocate-several",
  impact: "A container that asks for several devices fails, or gets only some of them.",
  needs: "lists",
  run: (harness) => ofEach(harness, 2, allocateSeveral),
}, {
  name: "container-paths",
  impact: "The kubelet keeps the first of the two and starts the container without the other.",
  needs: "lists",
  run: (harness) => ofEach(harness, 1, containerPaths),
}];
