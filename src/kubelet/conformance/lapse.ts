import { fail, type Outcome, warn } from "./check.ts";
import type { Harness } from "./harness.ts";
import { PATIENCE_MS } from "./limits.ts";

const impact = "Every device is Unhealthy, and no pod gets one, until the plugin registers again.";

/** Options for {@linkcode watchForLapse}. */
interface Watch {
  readonly ms: number;
  /** Ends the detail, as in "just after Allocate". */
  readonly when: string;
  /** Ends the watch early. */
  readonly until?: () => boolean;
}

/**
 * Watches for the plugin to exit or end a stream of its own accord. A later check would launch it
 * afresh, and so never see that. An exit is a failure. So is an ended stream, unless the plugin
 * registers again within 30 s, which makes it a warning.
 */
export async function watchForLapse(
  harness: Harness,
  { ms, when, until }: Watch,
): Promise<Outcome | undefined> {
  const { plugin } = harness, last = () => harness.seen("disconnected").at(-1);
  const before = harness.connected() ? last() : undefined;
  await harness.until(() => last() !== before || !plugin.running || until?.() === true, ms);
  const end = last() === before ? undefined : last();
  if (end) await harness.until(() => harness.connected() || !plugin.running, PATIENCE_MS);
  if (plugin.ending) return { ...fail(`${plugin.ending} ${when}`), impact };
  if (end === undefined) return undefined;
  const detail = `the stream of ${end.resource} ended ${when} (${end.reason})`;
  if (harness.connected()) return { ...warn(`${detail}, though it registered again`), impact };
  return { ...fail(`${detail}, and it did not register again`), impact };
}
