// Says how a pod that has a node stands with its devices there.

import { deviceName } from "../../delivery/dra_device.ts";
import type { Holder } from "../../model/holder.ts";
import { causeAndFix, fact, type Notice, someFacts } from "../notice.ts";
import { staleNotice } from "../notices.ts";
import { hardwareNotices, lostByItsPod } from "../hardware_notices.ts";
import { nameAndPlaceOf } from "../phrases.ts";
import { hardwareIn, type NodeAnswer, type NodeHardware } from "../answers.ts";
import { claimNameOf, type Pod, type Surroundings } from "./objects.ts";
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
    ...own.length > 0 ? needsOf(surroundings, own).flat().filter((way) => "headline" in way) : [],
  ];
  const message = isWaiting ? kubeletsWord(surroundings) : undefined;
  return [
    ...notices.length > 0 ? notices : [allIsWell(devices, own)],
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

/** The hardware that the pod's claims were allocated, and the names of the devices that the node does not know. */
function claimedBy(
  { pod, claims = [] }: Surroundings,
  own: readonly NodeAnswer[],
  onNode: readonly NodeHardware[],
): { found: Set<NodeHardware>; lost: string[] } {
  const names = (pod.spec.resourceClaims ?? []).map((claim) => claimNameOf(pod, claim));
  const resources = own.flatMap(({ answer }) => answer.resources);
  const results = claims.filter(({ metadata }) => names.includes(metadata.name))
    .flatMap(({ status }) => status?.allocation?.devices?.results ?? []);
  const found = new Set<NodeHardware>(), lost: string[] = [];
  for (const { driver, pool, device } of results) {
    // A pool's name has its resource's as one of its steps.
    const resource = resources
      .find(({ name, dra }) =>
        dra?.driver === driver && pool.split("/").includes(deviceName(name))
      );
    if (resource === undefined) continue;
    const isIt = (id: string): boolean => deviceName(id) === device;
    const firstShare = resource.devices.find(({ ids }) => ids.some(isIt))?.ids[0];
    const hardware = onNode.find(({ resource: name, id, holders }) =>
      name === resource.name &&
      (id === firstShare || isIt(id) || holders.some(({ id }) => isIt(id)))
    );
    if (hardware) found.add(hardware);
    else lost.push(resource.name);
  }
  return { found, lost };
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

function allIsWell(devices: readonly NodeHardware[], own: readonly NodeAnswer[]): Notice {
  if (own.length === 0) {
    return note("No nodeplug has answered on its node, so its devices are not known.");
  }
  const unknown = own.find(({ answer }) => answer.holdersUnknown)?.answer.holdersUnknown;
  if (devices.length > 0) {
    const facts = someFacts(
      "Device",
      devices.map((one) => `${one.resource}: ${nameAndPlaceOf(one)}`),
      10,
    );
    return { level: "note", headline: "Nothing is wrong with its devices.", facts };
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

function note(headline: string): Notice {
  return { level: "note", headline, facts: [] };
}
