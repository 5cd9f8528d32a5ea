// Launches the plugin under test, waits for it to register and list, and says what went wrong if it
// does not.

import type { Harness } from "./harness.ts";
import { PATIENCE_MS, QUIET_MS, seconds } from "./limits.ts";

/** How often a plugin that exits is started again before it counts as being in a crash loop. */
const MAX_RESTARTS = 3;
/** Stands for the kubelet's back-off of 10 s and up, which is too long to wait for. */
const BACK_OFF_MS = 500;

/** How a wait for the plugin to connect went. */
export interface Recovery {
  /** Why it is not connected, if it is not. */
  readonly fault?: string;
  /** How it first exited and what that copy wrote, if it had to be started again. */
  readonly exited?: { readonly ending: string; readonly output: string };
}

/** Launches the plugin beside a running kubelet, and learns which resources it has. */
export async function firstLaunch(harness: Harness): Promise<void> {
  await harness.startKubelet();
  const started = harness.clock.now();
  await harness.startPlugin();
  const names = () => new Set(harness.seen("registered").map(({ resource }) => resource));
  const hopeless = () =>
    !harness.plugin.running ||
    harness.seen("refused").some(({ reason }) => /ResourceName|API version/.test(reason));
  await harness.until(() => names().size > 0 || hopeless(), PATIENCE_MS);
  harness.notes.startMs = harness.clock.now() - started;
  for (let known = -1; known < names().size;) {
    known = names().size;
    await harness.until(() => names().size > known, QUIET_MS);
  }
  harness.resources = [...names()].sort();
}

/** The kubelet's words, if it has refused a resource's name. */
export function nameRefusal(harness: Harness): string | undefined {
  return harness.seen("refused").find(({ reason }) => reason.includes("ResourceName"))?.reason;
}

/** Says why the first launch left something unregistered, if it did. */
export function registrationFault(harness: Harness): string | undefined {
  const { resources, plugin, kubelet } = harness;
  const refusal = harness.seen("refused").findLast(({ resource }) => !resources.includes(resource));
  if (refusal) return `the kubelet refused it: ${refusal.reason}`;
  if (resources.length > 0) return undefined;
  if (plugin.ending) return plugin.ending.replace("exited", "exited first");
  return `nothing registered in ${kubelet.pluginDirectory} within ${seconds(PATIENCE_MS)}`;
}

/** Waits for the first launch's lists, and says why one is lacking if it is. */
export async function firstLists(harness: Harness): Promise<string | undefined> {
  const started = harness.clock.now();
  const ended = () => harness.seen("disconnected").at(-1);
  await harness.until(() => harness.connected() || ended() !== undefined, PATIENCE_MS);
  harness.notes.listMs = QUIET_MS + harness.clock.now() - started;
  await harness.watch(QUIET_MS);
  harness.notes.ids = harness.ids();
  if (harness.connected()) return undefined;
  const end = ended();
  if (end) return `the stream of ${end.resource} ended: ${end.reason}`;
  return harness.plugin.ending ??
    `${harness.absent()[0]} sent no list within ${seconds(PATIENCE_MS)}`;
}

/**
 * Waits for the plugin to be connected to the running kubelet. If it exits, it is started again as
 * a DaemonSet's container would be.
 */
export async function recover(harness: Harness, ms = PATIENCE_MS): Promise<Recovery> {
  const { plugin } = harness;
  let past: Recovery = {};
  for (let restarts = 0;; restarts++) {
    await harness.until(() => harness.connected() || !plugin.running, ms);
    if (harness.connected()) return past;
    const { ending, output } = plugin;
    if (ending === undefined) return { ...past, fault: absence(harness, ms) };
    if (restarts === MAX_RESTARTS) {
      return { ...past, fault: `${ending} each of the ${restarts} times that it was restarted` };
    }
    past = { exited: { ending, output }, ...past };
    await harness.watch(restarts * BACK_OFF_MS);
    await harness.startPlugin();
    ms = PATIENCE_MS;
  }
}

/** Starts both afresh, so that nothing is left of earlier checks. Says what went wrong, if any. */
export async function relaunch(harness: Harness): Promise<string | undefined> {
  await harness.stopBoth();
  await harness.startKubelet();
  await harness.startPlugin();
  const { fault } = await recover(harness);
  if (fault) return `when it was launched again, ${fault}`;
  // Some plugins begin to watch for the kubelet, or to handle signals, only after they register.
  await harness.watch(QUIET_MS);
  return undefined;
}

/** Says what the kubelet last saw of a resource that is not connected. */
function absence(harness: Harness, ms: number): string {
  const [resource] = harness.absent();
  const last = harness.events.findLast((event) => event.resource === resource);
  if (last?.type === "refused") return `the kubelet refused ${resource}: ${last.reason}`;
  if (last?.type === "registered") return `${resource} registered, but sent no list`;
  if (last?.type === "disconnected") return `the stream of ${resource} ended: ${last.reason}`;
  return `${resource} did not register within ${seconds(ms)}`;
}
