// For a pod that the scheduler has not placed, and one wish of its, which is a number of devices of
// one resource: finds the nodes that could meet that wish now, or else says why none can.

import { groupBy } from "../../core/values.ts";
import type { Holder } from "../../model/holder.ts";
import { fact, type Notice, someFacts } from "../notice.ts";
import { blockedPools, lacking, onNodes, servingNotices } from "../notices.ts";
import { hardwareNotices } from "../hardware_notices.ts";
import { listOf, nameAndPlaceOf, sentence, whoHas } from "../phrases.ts";
import { hardwareIn, type NodeAnswer, type NodeHardware, schedulable, total } from "../answers.ts";
import type { Pod, Surroundings } from "./objects.ts";
import { whyNotOn } from "./placement.ts";
import type { Wish } from "./wishes.ts";

/** Where a wish can be met. If that is nowhere, `notices` say why. */
export interface Supply {
  readonly nodes: readonly string[];
  readonly notices: readonly Notice[];
}

/** @param answers What each daemon has said of the wish's resource. */
export function supplyFor(
  wish: Wish,
  answers: readonly NodeAnswer[],
  { pod, nodes }: Surroundings,
): Supply {
  const { resource, count, wantsAll } = wish, serial = serialIn(wish);
  const suits = (one: { serial: string | undefined }): boolean => !serial || one.serial === serial;
  const byName = new Map(nodes?.map((node) => [node.metadata.name, node]));
  const whyNot = ({ node: name = "" }: { node?: string | undefined }): string | undefined => {
    const node = byName.get(name);
    return node && whyNotOn(node, pod);
  };
  const hasEnough = ({ answer }: NodeAnswer): boolean => {
    const suited = answer.hardware.filter(suits);
    // What is away or withheld is in no ResourceSlice, so "all" does not include it.
    if (wantsAll && suited.some(({ state }) => state === "in use")) return false;
    return Math.min(schedulable(answer, resource), total(suited, "free")) >= count;
  };

  const allowed = answers.filter((view) => !whyNot(view));
  const able = allowed.filter((view) =>
    hasEnough(view) && servingNotices(view.answer).length === 0
  );
  if (able.length > 0) return { nodes: able.flatMap(({ node }) => node ?? []), notices: [] };

  const everywhere = hardwareIn(answers), hardware = everywhere.filter(suits);
  const reachable = hardware.filter((one) => !whyNot(one));
  const shortOfDevices = tooFew(wish, reachable);
  const notices = [
    ...onNodes(allowed.filter(hasEnough), servingNotices),
    ...serial ? [] : allowed.flatMap(blockedPools),
    ...hardwareNotices(reachable),
    // If no node has enough, it does not help to wait for another pod.
    ...shortOfDevices.length > 0 ? shortOfDevices : inUse(resource, reachable, pod),
    ...ruledOut(
      resource,
      hardware.filter((one) => whyNot(one) && (one.free > 0 || reachable.length === 0)),
      whyNot,
    ),
    ...everywhere.length === 0 ? [lacking(resource, answers, []) ?? []].flat() : [],
    ...everywhere.length > 0 && hardware.length === 0
      ? [noSuchSerial(resource, serial ?? "", everywhere)]
      : [],
  ];
  // Whatever keeps this pod waiting is a problem, even if it would only be a warning for the node.
  return { nodes: [], notices: notices.map((notice) => ({ ...notice, level: "problem" })) };
}

/**
 * The serial that a claim insists on. CEL is not evaluated here. Most selectors just name a serial,
 * and that can be read off as long as no part of the expression can negate it or stand in for it.
 */
function serialIn({ selectors = [] }: Wish): string | undefined {
  return selectors.filter((expression) => !/\|\||[!?]/.test(expression.replaceAll(".?", ".")))
    .map((expression) => /\.serial\s*==\s*(["'])([^"'\\]+)\1/.exec(expression)?.[2])
    .find((serial) => serial);
}

function inUse(resource: string, hardware: readonly NodeHardware[], pod: Pod): Notice[] {
  const used = hardware.filter(({ state }) => state === "in use");
  if (used.length === 0) return [];
  const isAll = used.length === hardware.length && total(hardware, "free") === 0;
  const isRollout = used.some(({ holders }) => holders.some((holder) => replaces(pod, holder)));
  const fix = isRollout
    ? "A rolling update keeps the old pod until this one runs. Give the Deployment " +
      "strategy: { type: Recreate, rollingUpdate: null }"
    : "Wait for such a pod to end, or delete one. Or add a device";
  return [{
    level: "problem",
    headline: `${isAll ? "Every" : "Some of the"} ${resource} that it could have is in use`,
    facts: [
      ...someFacts("In use", used.map((one) => `${nameAndPlaceOf(one)}, held by ${whoHas(one)}`)),
      ...fact("Fix", fix),
    ],
  }];
}

/**
 * Whether a holder is of another revision of the pod's own Deployment. The kubelet gives only the
 * holder's name, which for a Deployment's pod is NAME-HASH-RANDOM, with a hash for each revision.
 */
function replaces({ metadata }: Pod, holder: Holder): boolean {
  const partsOf = (name: string) => /^(.+)-([a-z0-9]+)-[a-z0-9]{5}$/.exec(name) ?? [];
  const [, deployment, hash] = partsOf(metadata.name), [, other, otherHash] = partsOf(holder.pod);
  return hash !== undefined && hash === metadata.labels?.["pod-template-hash"] &&
    holder.namespace === metadata.namespace && other === deployment && otherHash !== hash;
}

function tooFew({ resource, count }: Wish, hardware: readonly NodeHardware[]): Notice[] {
  const sizes = [...groupBy(hardware, ({ node }) => node).values()]
    .map((pool) => pool.reduce((sum, { shares }) => sum + shares, 0));
  const most = sizes.reduce((a, b) => Math.max(a, b), 0);
  if (most === 0 || most >= count) return [];
  return [{
    level: "problem",
    headline: `It asks for ${count} of ${resource}, and no node has more than ${most}`,
    facts: fact("Fix", "Ask for fewer, or put the devices on one node"),
  }];
}

function ruledOut(
  resource: string,
  hardware: readonly NodeHardware[],
  whyNot: (one: NodeHardware) => string | undefined,
): Notice[] {
  return [...groupBy(hardware, whyNot)].map(([reason = "", alike]) => ({
    level: "problem",
    headline: `It may not run on ${
      listOf([...new Set(alike.flatMap(({ node }) => node ?? []))])
    }, where there is a ${resource}`,
    facts: [
      ...someFacts("Device", alike.map(nameAndPlaceOf)),
      ...fact("Cause", sentence(reason)),
      ...fact("Fix", "Let the pod run there, or move the device"),
    ],
  }));
}

function noSuchSerial(resource: string, serial: string, hardware: readonly NodeHardware[]): Notice {
  return {
    level: "problem",
    headline: `No node has a ${resource} with the serial ${serial}, which its claim selects`,
    facts: [
      ...someFacts("There is", hardware.map(nameAndPlaceOf)),
      ...fact("Fix", "Plug that device in, or correct the claim's selector"),
    ],
  };
}
