import { quote } from "../../core/errors.ts";
import { deviceListProblem } from "../../core/names.ts";
import { type Check, fail, pass, skip } from "./check.ts";
import { CALL_MS, PATIENCE_MS, type Trial } from "./trial.ts";

/** A plugin with several resources registers them within this of each other. */
const QUIET_MS = 500;
/** How long to watch a stream on which nothing should happen. */
const IDLE_MS = 2500;

const isNameRefusal = ({ reason }: { reason: string }): boolean => reason.includes("ResourceName");

const listsOf = (trial: Trial, resource: string) =>
  trial.seen("listed").filter((event) => event.resource === resource).map(({ devices }) => devices);

/** Checks of a plugin's first contact with a kubelet that is already running. */
export const LISTING_CHECKS: readonly Check[] = [{
  name: "registration",
  impact: "The node never offers the resource, and pods that ask for it stay Pending.",
  async run(trial) {
    const started = trial.clock.now();
    await trial.startKubelet();
    await trial.startPlugin();
    const names = () => new Set(trial.seen("registered").map(({ resource }) => resource));
    const hopeless = () => trial.exit !== undefined || trial.seen("refused").some(isNameRefusal);
    await trial.until(() => names().size > 0 || hopeless(), PATIENCE_MS * 1.5);
    trial.notes.startMs = trial.clock.now() - started;
    for (let known = 0; known < names().size;) {
      known = names().size;
      await trial.until(() => names().size > known, QUIET_MS);
    }
    trial.resources = [...names()].sort();

    const refusal = trial.seen("refused").findLast(({ resource }) => !names().has(resource));
    if (refusal) return fail(`the kubelet refused it: ${refusal.reason}`);
    if (trial.resources.length > 0) return pass(trial.resources.join(", "));
    if (trial.exit) return fail(`it exited first (${trial.exit.fault ?? "exit code 0"})`);
    return fail(`nothing registered in ${trial.kubelet.pluginDirectory}`);
  },
}, {
  name: "resource-names",
  impact: "The kubelet refuses the registration, however often it is tried.",
  run(trial) {
    const refusal = trial.seen("refused").find(isNameRefusal);
    if (refusal) return fail(refusal.reason);
    return trial.resources.length > 0 ? pass() : skip("nothing registered");
  },
}, {
  name: "first-list",
  impact: "A kubelet that has just started fails, for good, the pods whose devices are not listed.",
  needs: "registration",
  async run(trial) {
    const silent = () => trial.resources.find((resource) => listsOf(trial, resource).length === 0);
    await trial.until(() => !silent() || trial.seen("disconnected").length > 0, CALL_MS);
    const [end] = trial.seen("disconnected");
    if (end) return fail(`the stream of ${end.resource} ended: ${end.reason}`);
    if (silent()) return fail(`${silent()} sent no list within ${CALL_MS / 1000} s`);
    await trial.watch(QUIET_MS);
    let total = 0;
    for (const resource of trial.resources) {
      const first = listsOf(trial, resource)[0]?.length ?? 0;
      const now = trial.kubelet.view(resource).devices.length;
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
  run(trial) {
    for (const { resource, devices } of trial.seen("listed")) {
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
  async run(trial) {
    const repeater = () =>
      trial.resources.find((resource) =>
        listsOf(trial, resource)
          .map((devices) => devices.map((device) => JSON.stringify(device)).sort().join())
          .some((list, i, lists) => list === lists[i - 1])
      );
    if (!await trial.until(() => repeater() !== undefined, IDLE_MS)) return pass();
    return fail(`${repeater()} sent the same list twice in a row`);
  },
}];
