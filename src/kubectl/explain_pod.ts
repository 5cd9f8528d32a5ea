// `kubectl nodeplug explain pod/NAME`: gathers what the cluster and the daemons know of one pod,
// and prints why it waits.

import { UsageError } from "../cli/command.ts";
import { print, printJson } from "../cli/output.ts";
import type { Explanation } from "../explain/explanation.ts";
import { headingOf } from "../report/pod/heading.ts";
import type { Pod, Surroundings } from "../report/pod/objects.ts";
import { howItStands } from "../report/pod/scheduled.ts";
import { whyUnscheduled } from "../report/pod/unscheduled.ts";
import { noticeLines } from "../terminal/notices_text.ts";
import { paint, proseColumns } from "../terminal/paint.ts";
import { wrap } from "../terminal/wrap.ts";
import {
  type Answers,
  askToExplain,
  type Daemon,
  findDaemons,
  onlyOn,
  reportUnanswered,
} from "./daemons.ts";
import type { Kubectl } from "./kubectl.ts";

/** Options for {@linkcode explainPod}. */
interface PodOptions {
  readonly kubectl: Kubectl;
  /** The pod's. By default it is the context's. */
  readonly namespace?: string;
  readonly node?: readonly string[];
  readonly isJson: boolean;
  readonly signal: AbortSignal;
}

/** Resolves to the exit code. */
export async function explainPod(name: string, options: PodOptions): Promise<number> {
  const { kubectl, namespace, node, isJson } = options;
  if (name === "") throw new UsageError("Give the pod's name, as in pod/zigbee");
  const where = namespace ? [`--namespace=${namespace}`] : [];
  const pod = await kubectl.first<Pod>(["get", `pod/${name}`, ...where, "--output=json"]);
  const daemons = await findDaemons(kubectl, {});
  const [objects, { answers, unanswered }] = await Promise.all([
    surroundingsOf(pod, kubectl),
    askAbout(pod, onlyOn(node, daemons), options),
  ]);
  const notAsked = daemons.filter((daemon) => node && !node.includes(daemon.node));
  const unheard = [...new Set([...unanswered, ...notAsked].map(({ node }) => node))];

  const explain = pod.spec.nodeName ? howItStands : whyUnscheduled;
  const notices = explain({ ...objects, unheard }, answers);
  if (isJson) await printJson({ notices, unanswered });
  else {
    const columns = proseColumns();
    const lines = notices.flatMap((notice) => noticeLines(notice, columns));
    print(
      ...[...wrap(headingOf(pod), columns).map((line) => paint(line)), "", ...lines].slice(0, -1),
    );
  }
  return reportUnanswered(unanswered);
}

/**
 * A pod that has a node needs only that one asked, unless its device is away and may be on another.
 */
async function askAbout(
  { metadata, spec: { nodeName } }: Pod,
  daemons: readonly Daemon[],
  options: PodOptions,
): Promise<Answers<Explanation>> {
  if (!nodeName) return await askToExplain(daemons, options);
  const own = await askToExplain(daemons.filter(({ node }) => node === nodeName), options);
  const isAway = own.answers.some(({ answer }) =>
    answer.away.some(({ namespace, pod }) =>
      namespace === metadata.namespace && pod === metadata.name
    )
  );
  if (!isAway) return own;
  const others = await askToExplain(daemons.filter(({ node }) => node !== nodeName), options);
  return {
    answers: [...own.answers, ...others.answers],
    unanswered: [...own.unanswered, ...others.unanswered],
  };
}

async function surroundingsOf(pod: Pod, kubectl: Kubectl): Promise<Surroundings> {
  const { metadata: { namespace, uid }, spec: { nodeName, resourceClaims } } = pod;
  // A user who may not read one of these still gets all that can be told without it.
  const list = <T>(isNeeded: unknown, ...what: string[]): Promise<T[] | undefined> | undefined =>
    isNeeded
      ? kubectl.json<{ items: T[] }>(["get", ...what, `--namespace=${namespace}`, "--output=json"])
        .then(({ items }) => items, () => undefined)
      : undefined;
  const [nodes, claims, templates, classes, events] = await Promise.all([
    list(true, "nodes", ...nodeName ? [`--field-selector=metadata.name=${nodeName}`] : []),
    list(resourceClaims, "resourceclaims.resource.k8s.io"),
    list(resourceClaims, "resourceclaimtemplates.resource.k8s.io"),
    list(true, "deviceclasses.resource.k8s.io"),
    list(nodeName, "events", `--field-selector=involvedObject.uid=${uid}`),
  ]);
  return { pod, nodes, claims, templates, classes, events } as Surroundings;
}
