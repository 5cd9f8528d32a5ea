// `nodeplug explain`: what is wrong on this node, and what each resource has.

import { InputError } from "../core/errors.ts";
import { aboutNamed } from "../report/named.ts";
import { explanationLines } from "../terminal/explanation_text.ts";
import { remarkLines } from "../terminal/notices_text.ts";
import { proseColumns } from "../terminal/paint.ts";
import { type Command, type CommandProgram, UsageError } from "./command.ts";
import type { Answer } from "./explain_socket.ts";
import { DAEMON_FLAGS } from "./flags.ts";
import { EXPLAIN_FLAGS, print, printJson, printPieces, wantsJson } from "./output.ts";
import { ownView } from "./own_view.ts";

const FLAGS = {
  ...EXPLAIN_FLAGS,
  strict: { help: "Exits with 1 unless the kubelet confirms that the config offers every held ID" },
  ...DAEMON_FLAGS,
} as const;

export const explain: Command<typeof FLAGS> = {
  usage: "explain [RESOURCE] [FLAGS]",
  about:
    "Says what is wrong on this node, and then what each resource has. Given a resource, it shows " +
    "how a pod asks for it and what the pod gets. It asks the running daemon. Given a config, or " +
    "with no daemon, it shows what serve would do. It changes nothing.",
  examples: ["explain", "explain zigbee --config config.yaml"],
  flags: FLAGS,
  maxArguments: 1,
  async run(invocation) {
    const { flags, rest: [name], program } = invocation, isJson = wantsJson(flags);
    if (/^(po|pods?)\//.test(name ?? "")) {
      throw new UsageError(
        'A node cannot see why a pod waits. Run "kubectl nodeplug explain pod/NAME"',
      );
    }
    const answer = await ownView("explain", invocation);
    const whole = { node: undefined, answer: answer.explanation };
    const [view = whole] = name === undefined ? [] : aboutNamed([whole], name);
    if (isJson) await printJson(view.answer);
    else {
      const columns = proseColumns(), isVerbose = name !== undefined || flags.verbose === true;
      await printPieces(explanationLines([view], { columns, isVerbose }));
      print(...remarkLines(sourceOf(answer, program), columns));
    }
    if (!flags.strict) return 0;
    const { stranded, holdersUnknown } = view.answer;
    if (holdersUnknown !== undefined) {
      throw new InputError(
        `Cannot check the IDs that pods hold, as ${holdersUnknown}. Run this on the node, as root`,
      );
    }
    return stranded.length > 0 ? 1 : 0;
  },
};

/** The last line, which says whether the answer is a daemon's or a dry run's. */
function sourceOf(
  { explanation: { daemon }, others }: Answer,
  program: CommandProgram | undefined,
): string {
  if (!daemon) return "This is a dry run, not a daemon's view";
  const config = daemon.config ?? (program ? "the program's own config" : "a config in flags");
  const rest = others > 0 ? `. This node has ${others} more` : "";
  return `This is the view of the running daemon, with ${config}${rest}`;
}
