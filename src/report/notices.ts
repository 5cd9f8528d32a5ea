// Finds all that is wrong on one node or on many, from the daemons' explanations. Each finding is a
// notice with a headline, a cause and a fix. Problems come before warnings.

import { groupBy } from "../core/values.ts";
import type { ExplainedMiss, ExplainedResource, Explanation } from "../explain/explanation.ts";
import type { Holder } from "../model/holder.ts";
import { UNOFFERED } from "../model/snapshot.ts";
import { causeAndFix, fact, type Notice, someFacts } from "./notice.ts";
import { countedAgainst, hardwareNotices, unfitForNextPod } from "./hardware_notices.ts";
import { containerOf, listOf, sentence } from "./phrases.ts";
import { hardwareIn, type NodeAnswer, type NodeHardware, schedulable, total } from "./answers.ts";

/**
 * The notices of all the answers. One that several nodes have alike is given once, and names them.
 */
export function noticesIn(answers: readonly NodeAnswer[]): Notice[] {
  const hardware = hardwareIn(answers), byResource = groupBy(hardware, ({ resource }) => resource);
  const names = new Set(answers.flatMap(({ answer }) => answer.resources.map(({ name }) => name)));
  const all = [
    ...hardwareNotices(hardware),
    ...answers.flatMap(blockedPools),
    ...[...names].flatMap((name) => lacking(name, answers, byResource.get(name) ?? []) ?? []),
    ...onNodes(answers, nodeNotices),
    ...hardware.filter(({ state, reason }) => state === "in use" && reason && reason !== UNOFFERED)
      .map(unfitForNextPod),
  ];
  const isProblem = ({ level }: Notice): number => Number(level === "problem");
  return all.sort((a, b) => isProblem(b) - isProblem(a));
}

/** The notices that `find` has for each node, with those that are alike made one. */
export function onNodes(
  answers: readonly NodeAnswer[],
  find: (explanation: Explanation) => Notice[],
): Notice[] {
  const found = answers.flatMap(({ node, answer }) =>
    find(answer).map((notice) => ({ node, notice }))
  );
  return [...groupBy(found, ({ notice }) => JSON.stringify(notice)).values()].map((alike) => {
    const [{ notice }] = alike, nodes = [...new Set(alike.flatMap(({ node }) => node ?? []))];
    const where = fact(nodes.length === 1 ? "Node" : "Nodes", listOf(nodes));
    return { ...notice, facts: [...where, ...notice.facts] };
  });
}

/** The resources of one node of which Kubernetes hands out less than is free. */
export function blockedPools(view: NodeAnswer): Notice[] {
  return [...groupBy(hardwareIn([view]), ({ resource }) => resource)]
    .filter(([, pool]) => pool.some(({ state, held }) => held > 0 && state !== "in use"))
    .filter(([resource, pool]) => schedulable(view.answer, resource) < total(pool, "free"))
    .map(([, pool]) => countedAgainst(pool));
}

/**
 * What a resource's config asks for that is not there. In a cluster a stick is on one node and is
 * missed on all the others, so only what every node misses counts.
 */
export function lacking(
  name: string,
  answers: readonly NodeAnswer[],
  hardware: readonly NodeHardware[],
): Notice | undefined {
  // The notice about a device that has gone says more than the selector that now matches nothing.
  if (hardware.some(({ state }) => state === "away")) return undefined;
  const served = answers.flatMap(({ node, answer }) =>
    answer.resources.filter((one) => one.name === name).map(({ misses }) => ({ node, misses }))
  );
  const textOf = ({ subject, reason }: ExplainedMiss): string => `${subject}: ${reason}`;
  const hasNone = hardware.length === 0;
  const causes = served.flatMap(({ misses }) =>
    misses.filter(({ sort }) => sort === "lacking" || (hasNone && sort === "intended")).map(textOf)
  );
  const common = [...groupBy(causes, (text) => text)]
    .filter(([, times]) => hasNone || times.length >= served.length).map(([text]) => text);
  if (!hasNone && common.length === 0) return undefined;
  const hints = served.flatMap(({ node, misses }) =>
    misses.filter(({ sort }) => sort === "hint")
      .map((miss) => `${node ? `On ${node}, ` : ""}${textOf(miss)}`)
  );
  const isCluster = answers.some(({ node }) => node !== undefined);
  // Here the hardware is plugged in, but `exclude` or an earlier resource takes it away.
  if (hasNone && served.some(({ misses }) => misses.some(({ sort }) => sort === "intended"))) {
    return {
      level: "problem",
      headline: `The config leaves ${name} no device`,
      facts: [
        ...someFacts("Cause", common),
        ...fact("Fix", "Change the config so that it gets a device, or plug another in"),
      ],
    };
  }
  const none = isCluster ? `No node has a device of ${name}` : `${name} has no device`;
  const scan = `${isCluster ? "kubectl " : ""}nodeplug scan`;
  return {
    level: hasNone ? "problem" : "warning",
    headline: hasNone ? none : `${name} lacks some of what its config names`,
    facts: [
      ...someFacts("Cause", common),
      ...someFacts("Nearly", hints),
      ...fact("Fix", `Plug the device in, or correct the config. "${scan}" shows what is there`),
    ],
  };
}

/** What keeps a daemon from giving its resources to pods, even if their hardware is fine. */
export function servingNotices(explanation: Explanation): Notice[] {
  const { resources } = explanation;
  return [
    ...resources.flatMap(unregistered),
    ...resources.some(({ dra }) => dra) ? apiNotices(explanation) : [],
  ];
}

/** A claim whose pod cannot start or end. */
export function stuckClaimNotice({ claim, reason }: Explanation["claimProblems"][number]): Notice {
  return {
    level: "problem",
    headline: `The ResourceClaim ${claim} is stuck`,
    facts: causeAndFix(reason),
  };
}

/** Why the kubelet does not have a resource, if it does not and should. */
function unregistered({ name, status, dra }: ExplainedResource): Notice[] {
  const { state, reason } = status ?? {};
  // A resource with `dra` never registers as a device plugin, and an instance that stands by has a
  // peer that did.
  const isWell = state !== "blocked" && (state !== "waiting" || dra);
  if (isWell && !reason) return [];
  const fix = isWell
    ? undefined
    : "See that the kubelet runs, and that --plugin-directory has its socket";
  return [{
    level: "problem",
    headline: isWell ? `${name} is in trouble` : `${name} is not registered with the kubelet`,
    facts: causeAndFix(reason ?? undefined, fix),
  }];
}

/** What to do about each cause of trouble with the API server that a person can mend. */
const API_FIXES: Readonly<Record<string, string>> = {
  unreachable:
    "Check nodeplug's credentials, and that no NetworkPolicy or firewall keeps it from the server",
  forbidden: "Grant that right. The chart does so when it is upgraded with the present config",
};

/** What keeps `dra`, `evictAfter` or Events from working. */
function apiNotices({ apiProblems }: Explanation): Notice[] {
  return apiProblems.map(({ cause, reason }) => ({
    level: "problem",
    headline: "nodeplug cannot use the API server",
    facts: causeAndFix(reason, API_FIXES[cause]),
  }));
}

/** A container that must restart before it has its device again. */
export function staleNotice(holder: Holder): Notice {
  return {
    level: "problem",
    headline: sentence(`${containerOf(holder)} cannot reach its ${holder.resource}`),
    facts: [
      ...fact(
        "Cause",
        "It has not restarted since its device was given other numbers, so its device files lead " +
          "nowhere or to other hardware",
      ),
      ...fact("Fix", "Restart the container. With follow: true, a replug needs no restart"),
    ],
  };
}

/** What is wrong with one daemon, apart from its hardware. */
function nodeNotices(explanation: Explanation): Notice[] {
  const { resources, stale, stranded, claimProblems, warnings } = explanation;
  return [
    ...stale.map(staleNotice),
    ...stranded.map((holder) => strandedNotice(holder, resources)),
    ...resources.flatMap(unregistered),
    ...apiNotices(explanation),
    ...claimProblems.map(stuckClaimNotice),
    ...resources.flatMap(followNotices),
    ...warnings.map((headline): Notice => ({ level: "warning", headline, facts: [] })),
  ];
}

function strandedNotice(holder: Holder, resources: readonly ExplainedResource[]): Notice {
  // Another plugin's format keeps no ID listed for a device that is away.
  const isUntracked = resources
    .some(({ name, format }) => name === holder.resource && format !== "nodeplug");
  const doubt = isUntracked ? ", unless it is only unplugged" : "";
  return {
    level: "warning",
    headline: sentence(
      `${containerOf(holder)} holds what this config would no longer offer${doubt}`,
    ),
    facts: [
      ...fact("Device", `${holder.id} of ${holder.resource}`),
      ...fact("Fix", "Put it back in the config, or delete the pod"),
    ],
  };
}

function followNotices({ follow }: ExplainedResource): Notice[] {
  if (!follow) return [];
  const warning = (headline: string, reason: string): Notice => (
    { level: "warning", headline: sentence(headline), facts: causeAndFix(reason) }
  );
  if (follow.problem) {
    return [warning("a replug reaches a container only at its next start", follow.problem)];
  }
  return follow.leftAlone.map((one) => {
    const state = one.isPartlyFollowed ? "is only partly followed" : "is left alone at a replug";
    return warning(`${containerOf(one)} ${state}`, one.reason);
  });
}
