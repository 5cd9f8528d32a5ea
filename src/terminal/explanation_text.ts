// The text of `explain`, for one node or for a cluster: first what is wrong, and then each
// resource.

import { groupBy } from "../core/values.ts";
import type { Explanation } from "../explain/explanation.ts";
import { note, type Notice } from "../report/notice.ts";
import { noticesIn, onNodes } from "../report/notices.ts";
import { containerOf } from "../report/phrases.ts";
import { howToAsk, inBrief, inFull, tallyOf } from "../report/resources.ts";
import { hardwareIn, type NodeAnswer, type NodeHardware } from "../report/answers.ts";
import { factLines, noticeLines, remarkLines } from "./notices_text.ts";
import { paint } from "./paint.ts";
import { widthOf, wrap } from "./wrap.ts";

/**
 * A fault that many resources share, such as a kubelet that is down, must not scroll the first one
 * away.
 */
const MAX_NOTICES = 10;

/** Options for {@linkcode explanationLines}. */
interface TextOptions {
  readonly columns: number;
  /** Whether to show every notice, and every device with its files and variables. */
  readonly isVerbose: boolean;
  /** Set if some nodes have not answered. */
  readonly isPartial?: boolean;
}

/** The text, a line at a time, so that a large host's is never all in memory at once. */
export function* explanationLines(
  answers: readonly NodeAnswer[],
  options: TextOptions,
): Generator<string> {
  const { columns, isVerbose, isPartial } = options;
  const notices = noticesIn(answers), shown = isVerbose ? notices : notices.slice(0, MAX_NOTICES);
  for (const notice of shown) yield* noticeLines(notice, columns);
  const more = notices.length - shown.length;
  if (more > 0) {
    yield* [
      paint(`There ${more === 1 ? "is" : "are"} ${more} more, which --verbose shows.`, "yellow"),
      "",
    ];
  }
  const allIsWell = `Nothing is wrong${isPartial ? " on the nodes that have answered" : ""}.`;
  if (notices.length === 0) yield* [paint(allIsWell, "green"), ""];

  const hardware = groupBy(hardwareIn(answers), ({ resource }) => resource);
  const served = groupBy(
    answers.flatMap(({ node, answer }) => answer.resources.map((resource) => ({ node, resource }))),
    ({ resource }) => resource.name,
  );
  for (const [name, everywhere] of served) {
    const own = hardware.get(name) ?? [], resources = everywhere.map(({ resource }) => resource);
    yield* headingLines(name, own, columns);
    yield* factLines(
      isVerbose ? howToAsk(everywhere[0].resource) : inBrief(resources, own),
      columns,
    );
    const byNode = groupBy(own, ({ node }) => node);
    // In a cluster, a node with no device of the resource is left out, since most nodes have none.
    for (const { node, resource } of isVerbose ? everywhere : []) {
      if (node !== undefined && !byNode.has(node)) continue;
      for (const facts of inFull(resource, byNode.get(node) ?? [])) {
        yield* factLines(facts, columns);
      }
    }
    yield "";
  }

  const asides = (explanation: Explanation) => asidesOf(explanation, { served, isVerbose });
  for (const { headline, facts } of onNodes(answers, asides)) {
    const nodes = facts.map(({ text }) => ` (on ${text})`).join("");
    yield* remarkLines(headline + nodes, columns);
  }
}

function headingLines(name: string, hardware: readonly NodeHardware[], columns: number): string[] {
  const tally = tallyOf(hardware);
  if (widthOf(`${name}  ${tally}`) <= columns) return [`${paint(name, "bold")}  ${tally}`];
  return [...wrap(name, columns).map((line) => paint(line, "bold")), `  ${tally}`];
}

/** What is not wrong, but may be what a person is looking for. */
function asidesOf(
  { skipped, others, holdersUnknown }: Explanation,
  { served, isVerbose }: { served: ReadonlyMap<string, unknown>; isVerbose: boolean },
): Notice[] {
  const texts = [
    ...skipped.filter(({ name }) => !served.has(name))
      .map(({ name, reason }) => `${name} is not served: ${reason}`),
    ...(isVerbose ? others : []).map((holder) =>
      `${containerOf(holder)} holds ${holder.id} of ${holder.resource}, which is not in this config`
    ),
    ...holdersUnknown ? [`Holders are not shown: ${holdersUnknown}`] : [],
  ];
  return texts.map(note);
}
