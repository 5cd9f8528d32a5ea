import { InputError, messageOf, quote } from "../../core/errors.ts";
import { join } from "../../core/paths.ts";
import { KUBELET_SOCKET } from "../../core/protocol.ts";
import { isServed } from "../../core/transport.ts";
import { onAbort } from "../../core/waiting.ts";
import { CALL_CHECKS } from "./call_checks.ts";
import { type Check, fail, type Outcome, skip } from "./check.ts";
import { LIFECYCLE_CHECKS } from "./lifecycle_checks.ts";
import { LISTING_CHECKS } from "./listing_checks.ts";
import { Harness, type TrialOptions } from "./harness.ts";

/** The whole run's limit, which leaves time to clean up within a minute. */
const TOTAL_MS = 55_000;

/** Every check, in the order in which they run. Later ones build on earlier ones. */
export const CHECKS: readonly Check[] = [...LISTING_CHECKS, ...CALL_CHECKS, ...LIFECYCLE_CHECKS];

/** One check's result. */
export interface Result extends Outcome, Pick<Check, "name" | "impact"> {
  readonly ms: number;
}

/**
 * Plays the kubelet against a plugin, and yields each check's result as it is reached.
 *
 * @throws {InputError} Before touching anything, if a kubelet answers in the directory.
 */
export async function* runChecks(options: TrialOptions): AsyncGenerator<Result> {
  const { transport, pluginDirectory, clock } = options;
  if (await isServed(transport, join(pluginDirectory, KUBELET_SOCKET))) {
    throw new InputError(`Cannot check in ${quote(pluginDirectory)}: a kubelet answers there`);
  }
  transport.makeDirectory(pluginDirectory);
  const stop = new AbortController();
  const detach = onAbort(options.signal, () => stop.abort(options.signal.reason));
  const cancel = clock.after(TOTAL_MS, () => stop.abort(new Error("the minute ran out")));
  const harness = new Harness({ ...options, signal: stop.signal });
  let listed = false;

  const attempt = async ({ needs, run }: Check): Promise<Outcome> => {
    listed ||= harness.resources.length > 0 && harness.connected();
    if (stop.signal.aborted) return skip(messageOf(stop.signal.reason));
    if (needs && harness.resources.length === 0) return skip("nothing registered");
    if (needs === "lists" && !listed) return skip("there is no list");
    try {
      return await run(harness);
    } catch (error) {
      return fail(messageOf(error));
    }
  };
  try {
    for (const check of CHECKS) {
      const started = clock.now(), { name, impact } = check;
      const outcome = await attempt(check);
      options.signal.throwIfAborted();
      yield { name, ...outcome, ms: Math.round(clock.now() - started), impact };
    }
  } finally {
    cancel();
    detach();
    await harness.close();
  }
}
