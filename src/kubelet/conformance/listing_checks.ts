import { quote } from "../../core/errors.ts";
import { deviceListProblem } from "../../core/names.ts";
import { type Check, fail, pass, skip } from "./check.ts";
import { CALL_MS, type Harness, PATIENCE_MS } from "./harness.ts";

/** A plugin with several resources registers them within this of each other. */
const QUIET_MS = 500;
/** How long to watch a stream on which nothing should happen. */
const IDLE_MS = 2500;

const isNameRefusal = ({ reason }: { reason: string }): boolean => reason.includes("ResourceName");

const listsOf = (harness: Harness, resource: string) =>
  harness.seen("listed").filter((event) => event.resource === resource).map(({ devices }) =>
    devices
  );

/** Checks of a plugin's first contact with a kubelet that is already running. */
export const LISTING_CHECKS: readonly Check[] = [{
  name: "registration",
  impact: "The node never offers the resource, and pods that ask for it stay Pending.",
  async run(harness) {
    const started = harness.clock.now();
    await harness.startKubelet();
    await harness.startPlugin();
    const names = () => new Set(harness.seen("registered").map(({ resource }) => resource));
    const hopeless = () =>
      harness.exit !== undefined || harness.seen("refused").some(isNameRefusal);
    await harness.until(() => names().size > 0 || hopeless(), PATIENCE_MS * 1.5);
    harness.notes.startMs = harness.clock.now() - started;
    for (let known = 0; known < names().size;) {
      known = names().size;
      await harness.until(() => names().size > known, QUIET_MS);
    }
    harness.resources = [...names()].sort();

    const refusal = harness.seen("refused").findLast(({ resource }) => !names().has(resource));
    if (refusal) return fail(`the kubelet refused it: ${refusal.reason}`);
    if (harness.resources.length > 0) return pass(harness.resources.join(", "));
    if (harness.exit) return fail(`it exited first (${harness.exit.fault ?? "exit code 0"})`);
    return fail(`nothing registered in ${harness.kubelet.pluginDirectory}`);
  },
}, {
  name: "resource-names",
  impact: "The kubelet refuses the registration, however often it is tried.",
  run(harness) {
    const refusal = harness.seen("refused").find(isNameRefusal);
    if (refusal) return fail(refusal.reason);
    return harness.resources.length > 0 ? pass() : skip("nothing registered");
  },
}, {
  name: "first-list",
  impact: "A kubelet that has just started fails, for good, the pods whose devices are not listed.",
  needs: "registration",
  async run(harness) {
    const silent = () =>
      harness.resources.find((resource) => listsOf(harness, resource).length === 0);
    await harness.until(() => !silent() || harness.seen("disconnected").length > 0, CALL_MS);
    const [end] = harness.seen("disconnected");
    if (end) return fail(`the stream of ${end.resource} ended: ${end.reason}`);
    if (silent()) return fail(`${silent()} sent no list within ${CALL_MS / 1000} s`);
    await harness.watch(QUIET_MS);
    let total = 0;
    for (const resource of harness.resources) {
      const first = listsOf(harness, resource)[0]?.length ?? 0;
      const now = harness.kubelet.view(resource).devices.length;
      if (first < now) {
        return fail(`${resource} listed ${first} devices, and ${now} a moment later`);
      }
      total += now;
    }
    return pass(`${total} ${total === 1 ? "device" : "devices"}`);
  },
}, {
  name: "device-ids",
  impact: "The kubelet miscounts the devices, or stores IDs that the API does not allow.",
  needs: "lists",
  run(harness) {
    for (const { resource, devices } of harness.seen("listed")) {
      const problem = deviceListProblem(devices);
      if (problem) return fail(`${resource}: ${problem}`);
      const odd = devices.find(({ health }) => health !== "Healthy" && health !== "Unhealthy");
      if (odd) return fail(`${resource}: the health ${quote(odd.health)} counts as Unhealthy`);
    }
    return pass();
  },
}, {
  name: "repeated-lists",
  impact: "Each list makes the kubelet rewrite its checkpoint on disk, on every node.",
  needs: "lists",
  async run(harness) {
    const repeater = () =>
      harness.resources.find((resource) =>
        listsOf(harness, resource)
          .map((devices) => devices.map((device) => JSON.stringify(device)).sort().join())
          .some((list, i, lists) => list === lists[i - 1])
      );
    if (!await harness.until(() => repeater() !== undefined, IDLE_MS)) return pass();
    return fail(`${repeater()} sent the same list twice in a row`);
  },
}];
