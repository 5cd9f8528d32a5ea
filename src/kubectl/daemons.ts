// Finds the pods that the chart or the plain manifest runs, and runs one command in them all side
// by side, through `kubectl exec`. A daemon that runs as a host service has no pod, and is out of
// reach.

import process from "node:process";
import { InputError, messageOf, quote } from "../core/errors.ts";
import { nearest } from "../core/nearest.ts";
import { byNumber, groupBy } from "../core/values.ts";
import type { Explanation } from "../explain/explanation.ts";
import { listOf } from "../report/phrases.ts";
import type { Pod } from "../report/pod/objects.ts";
import type { NodeAnswer } from "../report/answers.ts";
import { complain } from "../terminal/messages.ts";
import { Progress } from "../terminal/progress.ts";
import { type Kubectl, KubectlError } from "./kubectl.ts";

const LABEL = "app.kubernetes.io/name=nodeplug";
/**
 * Each call is a whole kubectl process, so only this many run at once. 100 nodes then take five
 * rounds.
 */
const AT_ONCE = 20;

/** The flag that limits a command to some nodes. */
export const NODE_FLAG = {
  node: { value: "NAME", repeats: true, help: "Asks only this node. It may be repeated" },
} as const;

/** One installation's pod on one node. */
export interface Daemon {
  readonly node: string;
  readonly namespace: string;
  readonly pod: string;
  /** Why it cannot be asked, if that is plain from its status. */
  readonly problem: string | undefined;
}

/** A node of which nothing is known. */
interface Unanswered {
  readonly node: string;
  readonly reason: string;
}

/** What the daemons have said, in the order of their nodes' names. */
export interface Answers<T> {
  readonly answers: readonly NodeAnswer<T>[];
  readonly unanswered: readonly Unanswered[];
}

/**
 * The daemons in a namespace or in all, on some nodes or on all. It is a command's first call of
 * kubectl.
 *
 * @throws {InputError} If there is none, or a node that is named has none.
 */
export async function findDaemons(
  kubectl: Kubectl,
  { namespace, node: nodes }: {
    namespace?: string | undefined;
    node?: readonly string[] | undefined;
  },
): Promise<Daemon[]> {
  const where = namespace ? `--namespace=${namespace}` : "--all-namespaces";
  const { items } = await kubectl.first<{ items: Pod[] }>(
    ["get", "pods", where, `--selector=${LABEL}`, "--output=json"],
  );
  const installations = groupBy(
    items.filter(({ spec }) => spec.nodeName),
    ({ spec, metadata }) =>
      `${spec.nodeName} ${metadata.namespace} ${metadata.labels?.["app.kubernetes.io/instance"]}`,
  );
  const daemons = [...installations.values()].map(daemonAmong).sort((a, b) =>
    byNumber(a.node, b.node)
  );
  if (daemons.length === 0) {
    const place = namespace ? `The namespace ${quote(namespace)}` : "This cluster";
    const hint = namespace ? "Leave out --namespace to look in all" : "Install the chart first";
    throw new InputError(`${place} runs no pod with the label ${LABEL}. ${hint}`);
  }
  return onlyOn(nodes, daemons);
}

/**
 * The daemons on some nodes, or all of them if no node is named.
 *
 * @throws {InputError} If a node has none.
 */
export function onlyOn(nodes: readonly string[] | undefined, daemons: readonly Daemon[]): Daemon[] {
  const known = [...new Set(daemons.map(({ node }) => node))];
  const unknown = nodes?.find((node) => !known.includes(node));
  if (unknown !== undefined) {
    const meant = nearest(unknown, known);
    const hint = meant ? `did you mean ${meant}?` : `it runs on ${listOf(known, 10)}`;
    throw new InputError(`nodeplug does not run on the node ${quote(unknown)}; ${hint}`);
  }
  return daemons.filter(({ node }) => !nodes || nodes.includes(node));
}

/** During a rolling update a node has two pods. The older one serves until it is told to stop. */
function daemonAmong(pods: readonly Pod[]): Daemon {
  const isRunning = ({ status }: Pod): boolean =>
    status.containerStatuses?.some(({ state }) => state?.running) ?? false;
  const rank = (pod: Pod): string =>
    `${+!isRunning(pod)} ${+!!pod.metadata.deletionTimestamp} ${pod.metadata.creationTimestamp}`;
  const best = pods.reduce((a, b) => rank(b) < rank(a) ? b : a);
  const { metadata: { name: pod, namespace = "" }, spec: { nodeName: node = "" }, status } = best;
  const state = status.containerStatuses?.[0]?.state?.waiting?.reason ?? status.phase;
  const problem = isRunning(best)
    ? undefined
    : `Its pod ${namespace}/${pod} is not running (${state})`;
  return { node, namespace, pod, problem };
}

/** Options for {@linkcode askAll}. */
interface AskOptions<T> {
  readonly kubectl: Kubectl;
  /** The arguments of `nodeplug`, with which it prints JSON. */
  readonly args: readonly string[];
  /** Checks an answer, and throws if it is of no use. */
  readonly read: (answer: unknown) => T;
  readonly signal: AbortSignal;
}

/** Runs a command in each daemon's pod. One that fails or hangs costs only its own answer. */
export async function askAll<T>(
  daemons: readonly Daemon[],
  options: AskOptions<T>,
): Promise<Answers<T>> {
  const { kubectl, args, read, signal } = options;
  const progress = new Progress(process.stderr, daemons.map(({ node }) => node));
  const results: (NodeAnswer<T> | Unanswered)[] = [], queue = daemons.entries();
  const work = async (): Promise<void> => {
    // All the workers take from the one iterator.
    for (const [i, { node, namespace, pod, problem }] of queue) {
      const exec = ["exec", `--namespace=${namespace}`, `pod/${pod}`, "--container=nodeplug", "--"];
      results[i] = problem
        ? { node, reason: problem }
        : await kubectl.json([...exec, "nodeplug", ...args])
          .then((answer) => ({ node, answer: read(answer) }))
          .catch((error) => (signal.throwIfAborted(), { node, reason: reasonFor(error) }));
      progress.done(node);
    }
  };
  await Promise.all(Array.from({ length: AT_ONCE }, work)).finally(() => progress.end());
  return {
    answers: results.filter((result) => "answer" in result),
    unanswered: results.filter((result) => "reason" in result),
  };
}

/**
 * `kubectl exec` passes on only the text of an error, so an earlier release is told by its wording.
 */
function reasonFor(error: unknown): string {
  const message = messageOf(error);
  return /^Unknown (command|flag)/.test(message) ? TOO_OLD : message;
}

/** The reason for a daemon that does not have what is asked for. */
const TOO_OLD = "Its nodeplug is of an earlier release. Upgrade it";

/**
 * Checks what `devices --json` or `explain --json` has printed in a daemon's pod.
 *
 * @param lists The lists that the answer must have. An earlier release lacks some of them.
 * @throws {KubectlError} If one is missing, or if the answer is not a running daemon's.
 */
export function daemonsView<T extends { daemon: unknown }>(answer: unknown, lists: (keyof T)[]): T {
  const view = (answer ?? {}) as T;
  if (!lists.every((key) => Array.isArray(view[key]))) throw new KubectlError(TOO_OLD);
  // With no daemon to ask, the command makes a dry run, which says nothing of what the kubelet has.
  if (!view.daemon) throw new KubectlError("Its daemon has not started yet");
  return view;
}

/** What `nodeplug explain --json` prints in each daemon's pod. */
export function askToExplain(
  daemons: readonly Daemon[],
  options: Pick<AskOptions<Explanation>, "kubectl" | "signal">,
): Promise<Answers<Explanation>> {
  const read = (answer: unknown) => daemonsView<Explanation>(answer, ["resources", "hardware"]);
  return askAll(daemons, { ...options, args: ["explain", "--json"], read });
}

/** Names the nodes that did not answer on standard error, and gives the exit code. */
export function reportUnanswered(unanswered: readonly Unanswered[]): number {
  for (const [reason, alike] of groupBy(unanswered, ({ reason }) => reason)) {
    complain(`No answer from ${listOf(alike.map(({ node }) => node), Infinity)}: ${reason}`);
  }
  return unanswered.length > 0 ? 1 : 0;
}
