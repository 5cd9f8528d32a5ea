import { quote } from "../../core/errors.ts";
import { type Check, fail, type Outcome, pass, skip, warn } from "./check.ts";
import type { Harness } from "./harness.ts";
import { PATIENCE_MS, PROMPT_MS, seconds } from "./limits.ts";
import { recover, type Recovery } from "./starting.ts";

/**
 * How soon a plugin must be back after a restart of the kubelet. A kubelet that starts has admitted
 * its pods again after about a second. A plugin that dials between the kubelet's bind and its
 * listen waits out gRPC's backoff of 1 s, so the limit is somewhat above that.
 */
const READMISSION_MS = 1500;
/**
 * In a restart the kubelet stays down for `DOWN_MS`, and listens `GAP_MS` after it has deleted the
 * sockets. A plugin that dials at either cue then always finds nobody. Without the pauses it would
 * win the race at times, and the result would vary.
 */
const DOWN_MS = 100, GAP_MS = 50;
/**
 * A first list can come before the plugin has the answer to Register, which a restart would cut.
 */
const ANSWER_MS = 200;
/**
 * How long a plugin has to register again after only its stream has ended. It is enough for one
 * that looks every 5 s. Most plugins never do, so the check usually takes all of this time.
 */
const DROPPED_MS = 8000;

async function restartKubelet(harness: Harness): Promise<Recovery & { ms: number }> {
  await harness.kubelet.stop();
  await harness.watch(DOWN_MS);
  await harness.startKubelet(GAP_MS);
  const started = harness.clock.now();
  return { ...await recover(harness), ms: Math.round(harness.clock.now() - started) };
}

const recovered = ({ exited }: Recovery): Outcome =>
  pass(exited ? `${exited.ending}, and was started again` : "");

/**
 * Fails unless the plugin lists again within 30 s of a restart of the kubelet, and within 30 s more
 * has every ID Healthy that was so before. A kubelet that has restarted fails the pods whose IDs
 * are not Healthy, so a list alone is not enough.
 */
async function kubeletRestart(harness: Harness): Promise<Outcome> {
  const before = harness.ids("healthy");
  const recovery = await restartKubelet(harness);
  const lost = recovery.fault ? undefined : await firstMissing(harness, before, "healthy");
  const fault = lost
    ? `${quote(lost)} was Healthy before the restart, and is not after it`
    : recovery.fault;
  if (fault === undefined) return recovered(recovery);
  harness.notes.stranded = true;
  return fail(fault);
}

/** Waits for all of `ids` to be listed again, and gives the first that is not. */
async function firstMissing(
  harness: Harness,
  ids: readonly string[],
  only?: "healthy",
): Promise<string | undefined> {
  const missing = (): string | undefined => {
    const now = new Set(harness.ids(only));
    return ids.find((id) => !now.has(id));
  };
  await harness.until(() => missing() === undefined, PATIENCE_MS);
  return missing();
}

/**
 * Restarts the kubelet two or three times in a row. Fails if the plugin does not come back. Warns
 * if it twice takes over 1.5 s, or recovers by exiting.
 *
 * For a plugin that polls, the first restart falls anywhere in its interval. Each later one comes
 * just after it has looked, which is its worst case. So two of the three agree, even if the machine
 * stalls in one.
 */
async function recoveryTime(harness: Harness): Promise<Outcome> {
  if (harness.notes.stranded) return skip("it did not recover");
  const quick: number[] = [], slow: number[] = [];
  for (let nth = 1; quick.length < 2 && slow.length < 2; nth++) {
    const { fault, exited, ms } = await restartKubelet(harness);
    if (fault) return fail(`after restart ${nth} of the kubelet, ${fault}`);
    if (exited) {
      const detail = `${exited.ending}, and a kubelet readmits pods before it restarts containers`;
      return { ...warn(detail), output: exited.output };
    }
    (ms <= READMISSION_MS ? quick : slow).push(ms);
    await harness.watch(ANSWER_MS);
  }
  if (quick.length === 2) return pass(`${Math.max(...quick)} ms`);
  const ms = Math.max(...slow);
  return warn(`it took ${ms} ms, and the kubelet readmits pods within about a second`);
}

/**
 * Warns unless SIGTERM ends the plugin cleanly within 3 s, with no socket left and no last list
 * that lacks its healthy devices.
 */
async function cleanExit(harness: Harness): Promise<Outcome> {
  const { kubelet, plugin, resources } = harness;
  const stocked = resources.filter((name) => kubelet.view(name).allocatable > 0);
  const served = resources.map((name) => kubelet.plugin(name).path);
  harness.events = [];
  plugin.terminate();
  if (!await harness.until(() => !plugin.running, PROMPT_MS)) {
    return warn(`it was still running ${seconds(PROMPT_MS)} after SIGTERM`);
  }
  if (plugin.exit?.fault) return warn(`it ended with ${plugin.exit.fault}`);
  await harness.hangUp(); // A last list may still be on its way.
  const farewell = harness.seen("listed").find(({ resource, devices }) =>
    stocked.includes(resource) && devices.every(({ health }) => health !== "Healthy")
  );
  if (farewell) return warn(`${farewell.resource} sent a list with no healthy device as it left`);
  const left = served.find((path) => kubelet.transport.stamp(path) !== undefined);
  return left ? warn(`it left its socket ${quote(left)}`) : pass();
}

/**
 * Starts the plugin before the kubelet. Fails if it never registers, and warns if it first exits or
 * is refused.
 */
async function lateKubelet(harness: Harness): Promise<Outcome> {
  await harness.stopBoth();
  await harness.startPlugin();
  await harness.until(() => !harness.plugin.running, 1000 + (harness.notes.startMs ?? 0));
  await harness.startKubelet(GAP_MS);
  const started = harness.clock.now();
  const { fault, exited } = await recover(harness);
  const refusal = harness.seen("refused")[0];
  const hint = refusal?.reason.includes("failed to dial")
    ? "; a kubelet deletes every socket as it starts"
    : "";
  if (fault) return fail(fault + hint);
  if (exited) {
    return { ...warn(`${exited.ending} instead of waiting for it`), output: exited.output };
  }
  if (refusal === undefined) return pass();
  const took = seconds(harness.clock.now() - started);
  return warn(`it took ${took}, as the kubelet first refused it: ${refusal.reason}${hint}`);
}

/** Checks of what a plugin does when the kubelet, the stream or the plugin itself goes away. */
export const LIFECYCLE_CHECKS: readonly Check[] = [{
  name: "kubelet-restart",
  impact: "After any restart of the kubelet, the node has no devices until someone steps in.",
  needs: "launch",
  run: kubeletRestart,
}, {
  name: "recovery-time",
  impact: "A pod whose container is down while the kubelet restarts is failed for good.",
  needs: "launch",
  run: recoveryTime,
}, {
  name: "dropped-stream",
  impact:
    "The kubelet never reopens a stream, so the devices stay Unhealthy while the pod looks fine.",
  needs: "launch",
  async run(harness) {
    for (const resource of harness.resources) {
      if (harness.kubelet.view(resource).connected) await harness.kubelet.dropStream(resource);
    }
    harness.events = [];
    const recovery = await recover(harness, DROPPED_MS);
    return recovery.fault ? warn(recovery.fault) : recovered(recovery);
  },
}, {
  name: "clean-exit",
  impact: "Updates are slow or litter the node, and a last empty list wipes out the successor's.",
  needs: "launch",
  run: cleanExit,
}, {
  name: "late-kubelet",
  impact: "A plugin that starts while the kubelet is down is late, or never offers its devices.",
  needs: "lists",
  run: lateKubelet,
}, {
  name: "stable-ids",
  impact: "Devices that are in use look free after a restart, and are handed out twice.",
  needs: "launch",
  async run(harness) {
    const { ids = [] } = harness.notes;
    if (ids.length === 0) return skip("it lists no device");
    const lost = await firstMissing(harness, ids);
    return lost ? fail(`${quote(lost)} is not listed after a restart`) : pass();
  },
}, {
  name: "crash-recovery",
  impact: "A plugin that was killed stays down, or leaves one more dead socket each time.",
  needs: "launch",
  async run(harness) {
    // Some plugins put the time, in seconds, in their socket's name. Within the same second the new
    // socket would replace the dead one, and hide the leak.
    await harness.watch(1000);
    const before = harness.sockets().length;
    await harness.startPlugin();
    const recovery = await recover(harness);
    if (recovery.fault) return fail(`after SIGKILL and a new start, ${recovery.fault}`);
    const extra = () => harness.sockets().length - before;
    if (extra() > 0) await harness.watch(1000); // It may tidy up after it has registered.
    if (extra() <= 0) return recovered(recovery);
    return warn(`it left ${extra()} dead ${extra() === 1 ? "socket" : "sockets"}`);
  },
}];
