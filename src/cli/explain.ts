import process from "node:process";
import { silentLogger } from "../core/logger.ts";
import { assemble, type Explanation } from "../explain/explanation.ts";
import type { Command, CommandProgram, Values } from "./command.ts";
import { askDaemon } from "./explain_socket.ts";
import { render } from "./explanation_text.ts";
import { keepHeapSmall } from "./heap.ts";
import { paint, print, printJson, printPieces } from "./output.ts";
import {
  DAEMON_FLAGS,
  daemonOptions,
  findConfig,
  pluginDirectoriesOf,
  withSettings,
} from "./setup.ts";

const FLAGS = {
  ...DAEMON_FLAGS,
  json: { help: "Prints JSON" },
  strict: { help: "Exits with 1 if a pod holds an ID that the config does not offer" },
} as const;

export const explain: Command<typeof FLAGS> = {
  usage: "explain [FLAGS]",
  about:
    "Shows what the running daemon offers, what it does not, and why. Given a config, or with\n" +
    "no daemon, it shows what serve would do with the same flags. It changes nothing.",
  flags: FLAGS,
  async run({ flags, program }) {
    keepHeapSmall(); // Under kubectl exec it shares the daemon's memory limit.
    const hasConfig = flags.config ?? flags.device ?? flags.devs ?? flags.domain;
    const reply = hasConfig ? undefined : await askDaemon(pluginDirectoriesOf(flags), program);
    if (reply === "denied") {
      process.stderr.write("This user may not ask a running daemon. For its view, use sudo\n");
    }
    const answer = reply === "denied" ? undefined : reply;
    const explanation = answer ? assemble(answer.pieces) : await dryRun(flags, program);
    if (flags.json) await printJson(explanation);
    else {
      await printPieces(linesOf(explanation));
      print(
        paint(
          answer
            ? viewOf(explanation, answer.others, program)
            : "This is a dry run, not a daemon's view",
          "dim",
        ),
      );
    }
    return flags.strict && explanation.stranded.length > 0 ? 1 : 0;
  },
};

function* linesOf(explanation: Explanation): Generator<string> {
  for (const lines of render(explanation)) yield* lines;
}

async function dryRun(
  flags: Values<typeof FLAGS>,
  program: CommandProgram | undefined,
): Promise<Explanation> {
  const source = findConfig(flags, { program }), config = await source.load(source.read());
  const options = daemonOptions(withSettings(flags, config), silentLogger);
  return (await import("../explain/dry_run.ts")).explain(config, {
    ...options,
    createHooks: program?.createHooks,
  });
}

function viewOf(
  { daemon }: Explanation,
  others: number,
  program: CommandProgram | undefined,
): string {
  const config = daemon?.config ?? (program ? "the program's own config" : "a config in flags");
  const rest = others > 0 ? `. This node has ${others} more` : "";
  return `This is the view of the running daemon, with ${config}${rest}`;
}
