import { quote } from "../../core/errors.ts";
import { type Check, fail, pass, skip } from "./check.ts";
import { CALL_MS, type Harness } from "./harness.ts";

/** A kubelet that starts has readmitted every pod by about this time. */
const READMISSION_MS = 1000;

const LOST = skip("the plugin could not be brought back after the check before");

function idsOf({ resources, kubelet }: Harness): string[] {
  return resources.flatMap((name) => kubelet.view(name).devices.map(({ id }) => `${name} ${id}`));
}

/** Checks of what a plugin does when the kubelet, the stream or the plugin itself goes away. */
export const LIFECYCLE_CHECKS: readonly Check[] = [{
  name: "kubelet-restart",
  impact: "After any restart of the kubelet, the node has no devices until someone steps in.",
  needs: "lists",
  async run(harness) {
    if (!await harness.mend()) return LOST;
    harness.notes.ids = idsOf(harness);
    await harness.kubelet.stop();
    await harness.startKubelet();
    const started = harness.clock.now();
    const fault = await harness.reconnection();
    harness.notes.recoveryMs = fault ? undefined : Math.round(harness.clock.now() - started);
    return fault ? fail(fault) : pass();
  },
}, {
  name: "recovery-time",
  impact: "A pod whose container is down while the kubelet restarts is failed for good.",
  needs: "lists",
  run({ notes: { recoveryMs } }) {
    if (recoveryMs === undefined) return skip("it did not recover");
    if (recoveryMs <= READMISSION_MS) return pass(`${recoveryMs} ms`);
    return fail(`it took ${recoveryMs} ms, and the kubelet readmits pods within about a second`);
  },
}, {
  name: "dropped-stream",
  impact:
    "The kubelet never reopens a stream, so the devices stay Unhealthy while the pod looks fine.",
  needs: "lists",
  async run(harness) {
    if (!await harness.mend()) return LOST;
    for (const resource of harness.resources) {
      if (harness.kubelet.view(resource).connected) await harness.kubelet.dropStream(resource);
    }
    const fault = await harness.reconnection();
    return fault ? fail(fault) : pass();
  },
}, {
  name: "clean-exit",
  impact: "Updates are slow or litter the node, and a last empty list wipes out the successor's.",
  needs: "lists",
  async run(harness) {
    if (!await harness.mend()) return LOST;
    const stocked = harness.resources.filter((name) => harness.kubelet.view(name).allocatable > 0);
    const served = harness.resources.map((name) => harness.kubelet.plugin(name).path);
    harness.events = [];
    harness.terminatePlugin();
    if (!await harness.until(() => harness.exit !== undefined, CALL_MS)) {
      return fail(`it was still running ${CALL_MS / 1000} s after SIGTERM`);
    }
    if (harness.exit?.fault) return fail(`it ended with ${harness.exit.fault}`);
    const farewell = harness.seen("listed").find(({ resource, devices }) =>
      stocked.includes(resource) && devices.every(({ health }) => health !== "Healthy")
    );
    if (farewell) return fail(`${farewell.resource} sent a list with no healthy device as it left`);
    const left = served.find((path) => harness.kubelet.transport.stamp(path) !== undefined);
    return left ? fail(`it left its socket ${quote(left)}`) : pass();
  },
}, {
  name: "late-kubelet",
  impact:
    "After a reboot the plugin is late or crash-looping, and the pods that need it are failed.",
  needs: "lists",
  async run(harness) {
    await harness.killPlugin();
    await harness.kubelet.stop();
    await harness.startPlugin();
    await harness.until(() => harness.exit !== undefined, 1000 + (harness.notes.startMs ?? 0));
    await harness.startKubelet();
    const fault = await harness.reconnection();
    return fault ? fail(fault.replace(" again", "")) : pass();
  },
}, {
  name: "stable-ids",
  impact: "Devices that are in use look free after a restart, and are handed out twice.",
  needs: "lists",
  async run(harness) {
    if (!await harness.mend() || harness.notes.ids === undefined) return LOST;
    const now = new Set(idsOf(harness));
    const lost = harness.notes.ids.find((id) => !now.has(id));
    return lost ? fail(`${quote(lost)} is not listed after a restart`) : pass();
  },
}, {
  name: "crash-recovery",
  impact: "A plugin that was killed stays down, or leaves one more dead socket each time.",
  needs: "lists",
  async run(harness) {
    if (!await harness.mend()) return LOST;
    // A socket that is named by the second would otherwise get the same name.
    await harness.watch(1000);
    const before = harness.sockets().length;
    await harness.startPlugin();
    const fault = await harness.reconnection();
    if (fault) return fail(`after SIGKILL and a new start, ${fault}`);
    const extra = harness.sockets().length - before;
    return extra > 0 ? fail(`it left ${extra} dead ${extra === 1 ? "socket" : "sockets"}`) : pass();
  },
}];
