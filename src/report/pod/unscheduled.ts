// Says why the scheduler has found no node for a pod, as far as nodeplug's devices have to do with
// it.

import { aboutResource } from "../../explain/explanation.ts";
import { fact, note, type Notice, someFacts } from "../notice.ts";
import { listOf } from "../phrases.ts";
import type { NodeAnswer } from "../answers.ts";
import type { Surroundings } from "./objects.ts";
import { type Supply, supplyFor } from "./shortage.ts";
import { type Need, needsOf, type Wish } from "./wishes.ts";

/** The notices about a pod that has no node, and last what the scheduler says. */
export function whyUnscheduled(
  surroundings: Surroundings,
  answers: readonly NodeAnswer[],
): Notice[] {
  const message = surroundings.pod.status.conditions?.find(({ type }) => type === "PodScheduled")
    ?.message;
  const { unheard = [] } = surroundings;
  return [
    ...unheard.length > 0 ? [notHeard(unheard)] : [],
    ...answers.length > 0 ? causesOf(surroundings, answers, message) : [],
    ...message ? [note(`The scheduler says: ${message}`)] : [],
  ];
}

/**
 * It comes first, since it may be the whole cause, and it limits what the other notices can know.
 */
function notHeard(nodes: readonly string[]): Notice {
  return {
    level: "warning",
    headline: `Nothing is known of the devices on ${listOf(nodes)}`,
    facts: fact(
      "Note",
      "Its device may be there, whatever is said below. A node offers none while its nodeplug is down",
    ),
  };
}

function causesOf(
  surroundings: Surroundings,
  answers: readonly NodeAnswer[],
  message: string | undefined,
): Notice[] {
  const needs = needsOf(surroundings, answers);
  const supplies = needs.map((need): Supply => {
    const ways = need.map((way) =>
      "resource" in way
        ? supplyOf(way, answers, { surroundings, message })
        : { nodes: [], notices: [way] }
    );
    const nodes = ways.flatMap(({ nodes }) => nodes);
    return { nodes, notices: nodes.length > 0 ? [] : ways.flatMap(({ notices }) => notices) };
  });
  const notices = supplies.flatMap(({ notices }) => notices);
  return notices.length > 0 ? notices : [withNothingShort(needs, supplies)];
}

function supplyOf(
  wish: Wish,
  all: readonly NodeAnswer[],
  { surroundings, message = "" }: { surroundings: Surroundings; message: string | undefined },
): Supply {
  const { resource, selectors } = wish;
  const answers = all.map(({ node, answer }) => ({ node, answer: aboutResource(answer, resource) }))
    .filter(({ answer }) => answer.resources.length > 0);
  const hasOnlyDra = answers.every(({ answer }) => answer.resources.every(({ dra }) => dra));
  // Some clusters can meet a limit through DRA. Only one that cannot says "Insufficient" with the
  // resource's name, so the scheduler's message tells which this is.
  if (selectors || !hasOnlyDra || !message.includes(`Insufficient ${resource}`)) {
    return supplyFor(wish, answers, surroundings);
  }
  const headline = `${resource} is served through DRA, and the pod asks for it by a limit`;
  const fix = `Give the pod the claim that "kubectl nodeplug explain ${resource}" prints`;
  return { nodes: [], notices: [{ level: "problem", headline, facts: fact("Fix", fix) }] };
}

/** What there is to say when each thing that the pod asks for can be had somewhere. */
function withNothingShort(needs: readonly Need[], supplies: readonly Supply[]): Notice {
  const [first] = supplies;
  if (first === undefined) return note("It waits for nothing of nodeplug's.");
  const wishes = needs.map((need) => need.filter((way) => "resource" in way));
  const common = first.nodes.filter((node) => supplies.every(({ nodes }) => nodes.includes(node)));
  if (common.length === 0) {
    const places = supplies.map(({ nodes }, i) =>
      `${wishes[i]?.[0]?.resource} on ${listOf(nodes)}`
    );
    return {
      level: "problem",
      headline: "No one node has all that it asks for",
      facts: [
        ...someFacts("Free", places, places.length),
        ...fact("Fix", "Put the devices on one node"),
      ],
    };
  }
  const selectors = wishes.flat().flatMap(({ selectors = [] }) => selectors);
  const doubt = selectors.length > 0
    ? "no free device meets its claim's selectors, which are not evaluated here"
    : wishes.flat().some(({ selectors }) => selectors)
    ? "a claim may have been allocated one that is not prepared yet"
    : "another pod's init container may have one, which nodeplug is not told";
  return {
    level: "note",
    headline: `What it asks of nodeplug is free on ${listOf([...new Set(common)])}`,
    facts: [
      ...someFacts("Selector", selectors),
      ...fact("Note", `If in a minute the scheduler still says that devices are short, ${doubt}`),
    ],
  };
}
