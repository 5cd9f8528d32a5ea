// Asks daemons for their explanations.

import type { Explanation } from "../explain/explanation.ts";
import {
  type Answers,
  askAll,
  type AskOptions,
  type Daemon,
  NOT_STARTED,
  TOO_OLD,
} from "./daemons.ts";
import { KubectlError } from "./kubectl.ts";

/** What `nodeplug explain --json` prints in each daemon's pod. */
export function askToExplain(
  daemons: readonly Daemon[],
  options: Pick<AskOptions<Explanation>, "kubectl" | "signal">,
): Promise<Answers<Explanation>> {
  return askAll(daemons, { ...options, args: ["explain", "--json"], read });
}

function read(answer: unknown): Explanation {
  const { resources, hardware, daemon } = (answer ?? {}) as Partial<Explanation>;
  if (!Array.isArray(resources) || !Array.isArray(hardware)) throw new KubectlError(TOO_OLD);
  if (!daemon) throw new KubectlError(NOT_STARTED);
  return answer as Explanation;
}
