// `kubectl nodeplug explain`: what is wrong in the cluster, with one resource, or with one pod.

import { type Command, UsageError } from "../cli/command.ts";
import { EXPLAIN_FLAGS, printJson, printPieces, wantsJson } from "../cli/output.ts";
import { aboutNamed } from "../report/named.ts";
import { explanationLines } from "../terminal/explanation_text.ts";
import { proseColumns } from "../terminal/paint.ts";
import { askToExplain, findDaemons, NODE_FLAG, reportUnanswered } from "./daemons.ts";
import { explainPod } from "./explain_pod.ts";
import { Kubectl, KUBECTL_FLAGS } from "./kubectl.ts";

const FLAGS = {
  ...NODE_FLAG,
  ...EXPLAIN_FLAGS,
  ...KUBECTL_FLAGS,
} as const;

/** People name a workload as they would to `kubectl logs`. It would be taken for a resource. */
const WORKLOAD = /^(deploy|deployments?|sts|statefulsets?|ds|daemonsets?|jobs?)\//;

export const explain: Command<typeof FLAGS> = {
  usage: "explain [RESOURCE | pod/NAME] [FLAGS]",
  about:
    "Says what is wrong on any node, and then what each resource has. Given a resource, it shows " +
    "all about that one. Given a pod, it says why that pod waits.",
  examples: ["explain", "explain zigbee", "explain pod/zigbee2mqtt -n home"],
  flags: FLAGS,
  maxArguments: 2,
  async run({ flags, rest, signal }) {
    const kubectl = new Kubectl(flags, signal), isJson = wantsJson(flags);
    // kubectl takes both "pod/NAME" and "pod NAME". A resource's domain has a dot, so it is never
    // one of these.
    const pod = /^(?:po|pods?)\/(.*)$/s.exec(rest.join("/"))?.[1], [name, extra] = rest;
    if (pod !== undefined) return await explainPod(pod, { ...flags, isJson, kubectl, signal });
    const isWorkload = name !== undefined && WORKLOAD.test(name);
    if (isWorkload || extra !== undefined) {
      throw new UsageError("Give one resource, or one pod as pod/NAME");
    }

    const daemons = await findDaemons(kubectl, flags);
    const { answers: all, unanswered } = await askToExplain(daemons, { kubectl, signal });
    try {
      const isNamed = name !== undefined && all.length > 0;
      const answers = isNamed ? aboutNamed(all, name) : all;
      if (isJson) {
        await printJson({
          nodes: answers.map(({ node, answer }) => ({ node, ...answer })),
          unanswered,
        });
      } else if (answers.length > 0) {
        const isVerbose = isNamed || flags.verbose === true;
        await printPieces(
          explanationLines(answers, {
            columns: proseColumns(),
            isVerbose,
            isPartial: unanswered.length > 0,
          }),
        );
      }
    } finally {
      // A resource that seems unknown may be on a node that has not answered.
      reportUnanswered(unanswered);
    }
    return unanswered.length > 0 ? 1 : 0;
  },
};
