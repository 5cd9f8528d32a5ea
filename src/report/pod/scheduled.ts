// For `kubectl nodeplug explain pod/NAME`: says what is wrong with the devices of a pod that has a
// node already, or that nothing is.

import { aboutResource } from "../../explain/explanation.ts";
import type { Holder } from "../../model/holder.ts";
import { causeAndFix, fact, note, type Notice, someFacts } from "../notice.ts";
import { servingNotices, staleNotice, stuckClaimNotice } from "../notices.ts";
import { hardwareNotices, lostByItsPod } from "../hardware_notices.ts";
import { nameAndPlaceOf } from "../phrases.ts";
import { hardwareIn, type NodeAnswer, type NodeHardware } from "../answers.ts";
import { claimedBy } from "./claimed.ts";
import { claimNamesOf, type Pod, stoppedContainerOf, type Surroundings } from "./objects.ts";
import { needsOf } from "./wishes.ts";

/** The notices about a pod on a node, and last what its kubelet says. */
export function howItStands(surroundings: Surroundings, answers: readonly NodeAnswer[]): Notice[] {
  const { pod, pod: { metadata, spec, status } } = surroundings;
  if (status.phase === "Succeeded") return [note("It has ended, and holds no device.")];
  const own = answers.filter(({ node }) => node === spec.nodeName);
  const onNode = hardwareIn(answers).filter(({ node }) => node === spec.nodeName);
  if (status.phase === "Failed") return afterFailure(surroundings, own, onNode);

  const isOwn = ({ namespace, pod }: Holder): boolean =>
    namespace === metadata.namespace && pod === metadata.name;
  const claimed = claimedBy(surroundings, own, onNode);
  // A claim that could not be prepared has no holder yet.
  const self = { namespace: metadata.namespace ?? "", pod: metadata.name, container: "" };
  const devices = onNode.filter((one) => one.holders.some(isOwn) || claimed.found.has(one))
    .map((one) => ({ ...one, holders: [{ ...self, resource: one.resource, id: one.id }] }));
  const isWaiting = waitingOf(pod).length > 0 || status.phase === "Pending";
  const notices = [
    ...devices.filter(({ state }) => state === "away" || state === "withheld").map(lostByItsPod),
    ...devices.filter(({ state, reason }) => isWaiting && state === "in use" && reason).map(
      notReady,
    ),
    ...claimed.lost.map(notOnNode),
    ...own.flatMap(({ answer }) => answer.stale.filter(isOwn)).map(staleNotice),
    ...status.phase === "Pending" ? claimed.refused.map(notToMonitor) : [],
    ...stuckClaims(pod, own),
    ...isWaiting ? notServed(devices, own) : [],
    // A kubelet starts a pod without a resource that it has never heard of, so even a pod that runs
    // may have misspelt one.
    ...own.length > 0 ? needsOf(surroundings, own).flat().filter((way) => "headline" in way) : [],
  ];
  const message = isWaiting ? kubeletsWord(surroundings) : undefined;
  return [
    ...notices.length > 0 ? notices : [nothingLacks(pod, devices, own)],
    ...message ? [note(`The kubelet says: ${message}`)] : [],
  ];
}

function afterFailure(
  surroundings: Surroundings,
  own: readonly NodeAnswer[],
  onNode: readonly NodeHardware[],
): Notice[] {
  const { reason, message } = surroundings.pod.status;
  const wanted = needsOf(surroundings, own).flat().flatMap((way) =>
    "resource" in way ? way.resource : []
  );
  const isAboutDevices = reason === "UnexpectedAdmissionError" ||
    wanted.some((name) => reason === `OutOf${name}`);
  if (!isAboutDevices) return [note("It has ended, and holds no device.")];
  return [
    {
      level: "problem",
      headline: "Its kubelet has failed it, and never tries again",
      facts: [
        ...fact("Cause", message),
        ...fact("Fix", "Delete the pod. A controller then makes another"),
      ],
    },
    ...hardwareNotices(onNode.filter(({ resource }) => wanted.includes(resource))),
  ];
}

/** What keeps the daemons from serving the resources of some devices. */
function notServed(devices: readonly NodeHardware[], own: readonly NodeAnswer[]): Notice[] {
  return [...new Set(devices.map(({ resource }) => resource))].flatMap((resource) =>
    own.flatMap(({ answer }) => servingNotices(aboutResource(answer, resource)))
  );
}

function stuckClaims(pod: Pod, own: readonly NodeAnswer[]): Notice[] {
  const names = claimNamesOf(pod).map((name) => `${pod.metadata.namespace}/${name}`);
  return own.flatMap(({ answer }) => answer.claimProblems)
    .filter(({ claim }) => names.includes(claim)).map(stuckClaimNotice);
}

function notToMonitor(one: NodeHardware): Notice {
  return {
    level: "problem",
    headline: `Its claim has adminAccess, which is refused for this ${one.resource}`,
    facts: [
      ...fact("Device", nameAndPlaceOf(one)),
      ...fact("Cause", "Hardware with a count of 1 is never in two pods"),
      ...fact("Fix", "Give the resource a count, or take adminAccess out of the claim"),
    ],
  };
}

function notReady(one: NodeHardware): Notice {
  return {
    level: "problem",
    headline: `Its ${one.resource} is not ready for it`,
    facts: [
      ...fact("Device", nameAndPlaceOf(one)),
      ...causeAndFix(one.reason, "The container starts by itself once that has passed"),
    ],
  };
}

function notOnNode(resource: string): Notice {
  return {
    level: "problem",
    headline: `The ${resource} that its claim was allocated is no longer on its node`,
    facts: fact(
      "Fix",
      "Plug it in again where it was. Or delete the pod, so that its successor gets another",
    ),
  };
}

/**
 * What to say when nodeplug keeps nothing from a pod. Its program may fail all the same, as when it
 * is not root and may not open the device file, so the notes on its resources are given too.
 */
function nothingLacks(
  pod: Pod,
  devices: readonly NodeHardware[],
  own: readonly NodeAnswer[],
): Notice {
  if (own.length === 0) {
    return note("No nodeplug has answered on its node, so its devices are not known.");
  }
  const unknown = own.find(({ answer }) => answer.holdersUnknown)?.answer.holdersUnknown;
  if (devices.length > 0) {
    const names = devices.map((one) => `${one.resource}: ${nameAndPlaceOf(one)}`);
    const advice = own.flatMap(({ answer }) => answer.resources)
      .filter(({ name }) => devices.some(({ resource }) => resource === name))
      .flatMap(({ advice }) => advice);
    const stopped = pod.status.phase === "Running" && stoppedContainerOf(pod);
    const facts = [
      ...someFacts("Device", names, 10),
      ...someFacts("Note", [...new Set(advice)]),
      ...fact("Next", stopped && `See in "kubectl logs" why the container ${stopped} has stopped`),
    ];
    return { level: "note", headline: "It has its devices.", facts };
  }
  return note(
    unknown ? `Its devices are not known: ${unknown}` : "It holds no device of nodeplug's.",
  );
}

function waitingOf({ status }: Pod): { message?: string }[] {
  return [...status.initContainerStatuses ?? [], ...status.containerStatuses ?? []]
    .flatMap(({ state }) => state?.waiting ?? []);
}

/** A refused start is in the container's status, and a failed prepare only in an Event. */
function kubeletsWord({ pod, events = [] }: Surroundings): string | undefined {
  const warnings = events.filter(({ type, lastTimestamp }) => type === "Warning" && lastTimestamp)
    .toSorted((a, b) => `${a.lastTimestamp}`.localeCompare(`${b.lastTimestamp}`));
  return waitingOf(pod).find(({ message }) => message)?.message ?? warnings.at(-1)?.message;
}
