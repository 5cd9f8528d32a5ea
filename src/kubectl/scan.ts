// `kubectl nodeplug scan`: one config for the devices of every node.

import type { Command } from "../cli/command.ts";
import { JSON_FLAGS, print, printJson, wantsJson } from "../cli/output.ts";
import { groupBy } from "../core/values.ts";
import { fleetConfig, readReport } from "../scan/fleet.ts";
import { askAll, findDaemons, NODE_FLAG, reportUnanswered } from "./daemons.ts";
import { Kubectl, KUBECTL_FLAGS } from "./kubectl.ts";

const FLAGS = { ...NODE_FLAG, ...JSON_FLAGS, ...KUBECTL_FLAGS } as const;

export const scan: Command<typeof FLAGS> = {
  usage: "scan [FLAGS]",
  about:
    "Prints one config for the devices of every node, to give to the chart. What a host may rely " +
    "on is commented out.",
  examples: ["scan > config.yaml"],
  flags: FLAGS,
  async run({ flags, signal }) {
    const kubectl = new Kubectl(flags, signal), isJson = wantsJson(flags);
    // Every installation on a node sees the same hardware, so one that runs is enough.
    const byNode = groupBy(await findDaemons(kubectl, flags), ({ node }) => node);
    const daemons = [...byNode.values()]
      .map((all) => all.reduce((best, next) => best.problem ? next : best));
    const { answers, unanswered } = await askAll(daemons, {
      kubectl,
      args: ["scan", "--json"],
      // --json passes on what each node printed, with any keys that this release does not know.
      read: (printed) => ({ printed: printed as object, report: readReport(printed) }),
      signal,
    });
    const scans = answers.map(({ node = "", answer }) => ({ node, ...answer }));
    if (isJson) {
      const nodes = scans.map(({ node, printed }) => ({ node, ...printed }));
      await printJson({ nodes, unanswered });
    } else if (scans.length > 0) print(fleetConfig(scans));
    return reportUnanswered(unanswered);
  },
};
