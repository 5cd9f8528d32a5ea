// Gets this node's explanation for a command: from the running daemon, or else from a dry run of
// what `serve` would do with the same flags.

import { silentLogger } from "../core/logger.ts";
import { complain } from "../terminal/messages.ts";
import type { CommandProgram, Values } from "./command.ts";
import { type Answer, askDaemon, type Question } from "./explain_socket.ts";
import { type DAEMON_FLAGS, pluginDirectoriesOf } from "./flags.ts";
import { keepHeapSmall } from "./heap.ts";

/** The daemon's answer, or a dry run's, whose `daemon` is undefined. */
export async function ownView(
  question: Question,
  { flags, program }: { flags: Values<typeof DAEMON_FLAGS>; program?: CommandProgram | undefined },
): Promise<Answer> {
  keepHeapSmall(); // Under kubectl exec it shares the daemon's memory limit.
  const hasConfig = flags.config ?? flags.device ?? flags.devs ?? flags.domain;
  const pluginDirectories = pluginDirectoriesOf(flags);
  const reply = hasConfig ? undefined : await askDaemon(question, { pluginDirectories, program });
  if (reply === "denied") {
    complain("This user may not ask a running daemon. For its view, use sudo");
  } else if (reply) return reply;

  // Most of nodeplug is needed for this, and none of it to ask a daemon.
  const { daemonOptions, findConfig, withSettings } = await import("./setup.ts");
  const { explain } = await import("../explain/dry_run.ts");
  const source = findConfig(flags, { program }), config = await source.load(source.read());
  const options = daemonOptions(withSettings(flags, config), silentLogger);
  const explanation = await explain(config, { ...options, createHooks: program?.createHooks });
  return { explanation, others: 0 };
}
