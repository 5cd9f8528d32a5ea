// Runs the checks of `nodeplug check`, which plays the kubelet against a device plugin in any
// language. It cannot plug or unplug the plugin's devices, so it does not check how changes are
// followed. Nor can it know which resources to expect.

import { InputError, messageOf, quote } from "../../core/errors.ts";
import { join } from "../../core/paths.ts";
import { KUBELET_SOCKET } from "../../core/protocol.ts";
import { isServed } from "../../core/transport.ts";
import { CALL_CHECKS } from "./call_checks.ts";
import { type Check, fail, type Outcome, skip } from "./check.ts";
import { Harness, type TrialOptions } from "./harness.ts";
import { LIFECYCLE_CHECKS } from "./lifecycle_checks.ts";
import { LISTING_CHECKS } from "./listing_checks.ts";
import { firstLaunch, firstLists, nameRefusal, registrationFault, relaunch } from "./starting.ts";

/** Lets the last lines that the plugin wrote come through its pipes. */
const FLUSH_MS = 100;
const UNTRIED = "No pod gets a device from a plugin that does not register and list.";

/** Every check, in the order in which they run. */
export const CHECKS: readonly Check[] = [...LISTING_CHECKS, ...CALL_CHECKS, ...LIFECYCLE_CHECKS];

/** One check's result. */
export interface Result extends Outcome, Pick<Check, "name"> {
  readonly impact: string;
  readonly ms: number;
  /** For a failure or a warning, the end of what the launch that it judged wrote. */
  readonly output: string;
}

/**
 * Plays the kubelet against a plugin, and yields the result of each of `checks` as it is reached.
 * If the plugin does not get far enough for a check, that check fails and the rest are skipped.
 *
 * @throws {InputError} Before touching anything, if a kubelet answers in the directory.
 */
export async function* runChecks(
  options: TrialOptions,
  checks: readonly Check[] = CHECKS,
): AsyncGenerator<Result> {
  const { transport, pluginDirectory, clock, signal } = options;
  if (await isServed(transport, join(pluginDirectory, KUBELET_SOCKET))) {
    throw new InputError(`Cannot check in ${quote(pluginDirectory)}: a kubelet answers there`);
  }
  transport.makeDirectory(pluginDirectory);
  const harness = new Harness(options);
  let lists: Promise<string | undefined> | undefined;
  /** Why no more checks can be tried, once a failure has said so. */
  let stuck: string | undefined;

  const obstacle = async ({ needs }: Check): Promise<string | undefined> => {
    // A name that was refused can be judged, though nothing registered.
    if (needs === undefined || (needs === "name" && nameRefusal(harness))) return undefined;
    if (harness.resources.length === 0) return registrationFault(harness);
    if (needs === "name") return undefined;
    const fault = await (lists ??= firstLists(harness));
    return fault ?? (needs === "launch" ? await relaunch(harness) : undefined);
  };
  const attempt = async (check: Check): Promise<Outcome> => {
    const fault = stuck && check.needs !== "name" ? stuck : await obstacle(check);
    if (fault === undefined) return await check.run(harness);
    if (stuck) return skip(stuck);
    stuck = harness.resources.length === 0 ? "nothing registered" : "there is no list";
    return { ...fail(fault), impact: UNTRIED };
  };
  try {
    let started = clock.now();
    await firstLaunch(harness);
    for (const check of checks) {
      const outcome = await attempt(check)
        .catch((error) => fail(messageOf(error)));
      signal.throwIfAborted();
      const { verdict, detail, impact = check.impact } = outcome;
      const ms = Math.round(clock.now() - started);
      const flawed = verdict === "fail" || verdict === "warn";
      if (verdict === "fail" && harness.resources.length === 0) stuck = "nothing registered";
      if (flawed) await harness.watch(FLUSH_MS);
      const output = flawed ? outcome.output ?? harness.plugin.output : "";
      yield { name: check.name, verdict, detail, ms, impact, output };
      started = clock.now();
    }
  } finally {
    await harness.close();
  }
}
