import { quote } from "../../core/errors.ts";
import { deviceListProblem } from "../../core/names.ts";
import { type Check, fail, pass, skip, warn } from "./check.ts";
import type { Harness } from "./harness.ts";
import { watchForLapse } from "./lapse.ts";
import { PROMPT_MS, seconds } from "./limits.ts";
import { nameRefusal, registrationFault } from "./starting.ts";

/** How long to watch a stream on which nothing should happen. Many plugins resend every 10 s. */
const IDLE_MS = 10_500;

/** The lists of a resource since it last registered. */
function listsOf({ events }: Harness, resource: string) {
  const own = events.filter((event) => event.resource === resource);
  return own.slice(own.findLastIndex(({ type }) => type === "registered") + 1)
    .flatMap((event) => event.type === "listed" ? [event.devices] : []);
}

/**
 * Checks of a plugin's first contact with a kubelet that is already running.
 *
 * - `registration` fails if nothing registers within 30 s, or a resource stays refused.
 * - `resource-names` fails if the kubelet refuses a name.
 * - `first-list` fails if no list comes within 30 s, or the stream ends, as it does above 4 MiB. It
 *   warns if the list takes over 3 s, or grows a moment later.
 * - `device-ids` fails if a health is empty, or is "Healthy" in the wrong case. It warns of any
 *   other unknown health, and of an ID that is repeated or over 63 bytes.
 * - `repeated-lists` watches for 10 s. It fails if the plugin exits, or ends a stream for good. It
 *   warns if a stream ends and comes back, or the same list is sent twice in a row.
 */
export const LISTING_CHECKS: readonly Check[] = [{
  name: "registration",
  impact: "The node never offers the resource, and pods that ask for it stay Pending.",
  run(harness) {
    const fault = registrationFault(harness);
    return fault ? fail(fault) : pass(harness.resources.join(", "));
  },
}, {
  name: "resource-names",
  impact: "The kubelet refuses the registration, however often it is tried.",
  needs: "name",
  run(harness) {
    const refusal = nameRefusal(harness);
    return refusal ? fail(refusal) : pass();
  },
}, {
  name: "first-list",
  impact: "A kubelet that has just started fails, for good, the pods whose devices are not listed.",
  needs: "lists",
  run(harness) {
    const { listMs = 0 } = harness.notes;
    if (listMs > PROMPT_MS) return warn(`its lists took ${seconds(listMs)}`);
    let total = 0;
    for (const resource of harness.resources) {
      const first = listsOf(harness, resource)[0]?.length ?? 0;
      const now = harness.kubelet.view(resource).devices.length;
      if (first < now) {
        return warn(`${resource} listed ${first} devices, and ${now} a moment later`);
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
    const lists = harness.seen("listed");
    let flaw: string | undefined;
    for (const { resource, devices } of lists) {
      for (const { health } of devices) {
        if (health === "Healthy" || health === "Unhealthy") continue;
        const detail = `${resource}: the health ${quote(health)} counts as Unhealthy`;
        // A device that was meant to be healthy is one that no pod can get.
        if (/^(healthy)?$/i.test(health.trim())) return fail(detail);
        flaw ??= detail;
      }
      // The kubelet checks none of this, and counts a repeated ID once.
      const problem = deviceListProblem(devices);
      if (problem) flaw ??= `${resource}: ${problem}`;
    }
    if (flaw) return warn(flaw);
    return lists.some(({ devices }) => devices.length > 0) ? pass() : skip("it lists no device");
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
    const lapse = await watchForLapse(harness, {
      ms: IDLE_MS,
      when: "while nothing was asked of it",
      until: () => repeater() !== undefined,
    });
    if (lapse) return lapse;
    return repeater() ? warn(`${repeater()} sent the same list twice in a row`) : pass();
  },
}];
