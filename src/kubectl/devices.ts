// `kubectl nodeplug devices`: one table of every node's hardware.

import type { Command } from "../cli/command.ts";
import { DEVICES_FLAGS, type DevicesReport, printDevices } from "../cli/devices_output.ts";
import { printJson, wantsJson } from "../cli/output.ts";
import { groupBy } from "../core/values.ts";
import { hardwareIn, type NodeAnswer } from "../report/answers.ts";
import { askAll, daemonsView, findDaemons, NODE_FLAG, reportUnanswered } from "./daemons.ts";
import { Kubectl, KUBECTL_FLAGS } from "./kubectl.ts";

const FLAGS = { ...NODE_FLAG, ...DEVICES_FLAGS, ...KUBECTL_FLAGS } as const;

export const devices: Command<typeof FLAGS> = {
  usage: "devices [FLAGS]",
  about: "Lists the devices of every node, with the state of each and the pod that has it.",
  examples: ["devices", "devices --node pi-1 --all"],
  flags: FLAGS,
  async run({ flags, signal }) {
    const kubectl = new Kubectl(flags, signal), isJson = wantsJson(flags);
    const args = ["devices", "--json", ...flags.all ? ["--all"] : []];
    const { answers, unanswered } = await askAll(await findDaemons(kubectl, flags), {
      kubectl,
      args,
      read: (answer) => daemonsView<DevicesReport>(answer, ["hardware", "unoffered"]),
      signal,
    });
    const hardware = hardwareIn(answers);
    const unoffered = unofferedIn(answers);
    if (isJson) await printJson({ hardware, unoffered, unanswered });
    else if (answers.length > 0) {
      const isWide = flags.output === "wide";
      await printDevices([...hardware, ...unoffered], { command: "kubectl nodeplug", isWide });
    }
    return reportUnanswered(unanswered);
  },
};

/**
 * Each installation on a node knows only its own resources, so what is not offered is what they all
 * say is not.
 */
function unofferedIn(answers: readonly NodeAnswer<DevicesReport>[]): DevicesReport["unoffered"] {
  return [...groupBy(answers, ({ node = "" }) => node)].flatMap(([node, [first, ...others]]) => {
    const lists = others.map(({ answer }) => new Set(answer.unoffered.map(({ id }) => id)));
    return first.answer.unoffered.filter(({ id }) => lists.every((ids) => ids.has(id)))
      .map((one) => ({ node, ...one }));
  });
}
