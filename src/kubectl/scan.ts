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
    const read = (report: unknown): unknown => (readReport(report), report);
    const { answers, unanswered } = await askAll(daemons, {
      kubectl,
      args: ["scan", "--json"],
      read,
      signal,
    });
    const scans = answers.map(({ node = "", answer: report }) => ({ node, report }));
    if (isJson) {
      await printJson({
        nodes: scans.map(({ node, report }) => ({ node, ...report as object })),
        unanswered,
      });
    } else if (scans.length > 0) print(fleetConfig(scans));
    return reportUnanswered(unanswered);
  },
};
