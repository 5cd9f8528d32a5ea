// Reads what a pod asks of nodeplug, by its limits and by its ResourceClaims. It also finds the
// names in those that lead nowhere, such as a misspelt resource or a DeviceClass that does not
// exist.

import { quote } from "../../core/errors.ts";
import { groupBy } from "../../core/values.ts";
import { deviceClassName } from "../../frontends/dra/manifests.ts";
import { fact, type Notice } from "../notice.ts";
import { choiceAmong } from "../named.ts";
import type { NodeAnswer } from "../answers.ts";
import {
  claimNameOf,
  type Container,
  type DeviceRequest,
  type Named,
  type ResourceClaim,
  type Surroundings,
} from "./objects.ts";
import { whyNotOn } from "./placement.ts";

/** A limit can ask for a DeviceClass by this prefix and the class's name. */
const CLASS_PREFIX = "deviceclass.resource.kubernetes.io/";

/** Some devices of one of nodeplug's resources that a pod needs. */
export interface Wish {
  readonly resource: string;
  readonly count: number;
  /** Set if a claim asks for every device that a node has, so that none may be in use. */
  readonly wantsAll?: boolean;
  /** The expressions of the request, if a claim asks for them. Undefined for a limit. */
  readonly selectors?: readonly string[];
}

/**
 * One thing that a pod needs, as its alternatives. A claim's `firstAvailable` has several. An
 * alternative that can never be met is given as the notice that says why.
 */
export type Need = readonly (Wish | Notice)[];

/** What a pod needs. Whatever is another plugin's or driver's is left out. */
export function needsOf(surroundings: Surroundings, answers: readonly NodeAnswer[]): Need[] {
  const served = [
    ...new Set(answers.flatMap(({ answer }) => answer.resources.map(({ name }) => name))),
  ];
  const claimed = addedUp(byClaims(surroundings, answers, served));
  return [...byLimits(surroundings, answers, served), ...claimed];
}

/**
 * Two requests never get the same share, so two that are alike become one for the sum of their
 * counts.
 */
function addedUp(needs: readonly Need[]): Need[] {
  const alike = groupBy(needs, (need) => {
    const [way] = need;
    const isPlain = need.length === 1 && way && "resource" in way && !way.wantsAll;
    return isPlain ? JSON.stringify([way.resource, way.selectors]) : need;
  });
  return [...alike.values()].map((same): Need => {
    if (same.length === 1) return same[0];
    const wishes = same.flat() as [Wish, ...Wish[]];
    return [{ ...wishes[0], count: wishes.reduce((sum, { count }) => sum + count, 0) }];
  });
}

function byLimits(
  { pod, nodes = [], classes = [] }: Surroundings,
  answers: readonly NodeAnswer[],
  served: readonly string[],
): Need[] {
  const { containers, initContainers = [] } = pod.spec, all = [...containers, ...initContainers];
  const names = new Set(all.flatMap(({ resources }) => Object.keys(resources?.limits ?? {})));
  return [...names].filter((name) => name.includes("/")).flatMap((resource): Need[] => {
    // The API server writes 1000 as "1k".
    const amountOf = ({ resources }: Container): number =>
      Number(resources?.limits?.[resource]?.replace(/k$/, "e3") ?? 0);
    // A plain init container has ended before the others start, and they get its devices.
    const lasting = [
      ...containers,
      ...initContainers.filter(({ restartPolicy }) => restartPolicy === "Always"),
    ];
    const count = Math.max(
      lasting.reduce((sum, one) => sum + amountOf(one), 0),
      ...all.map(amountOf),
    );
    if (count === 0) return [];
    if (served.includes(resource)) return [[{ resource, count }]];
    const amounts = nodes.flatMap(({ status }) => status.allocatable?.[resource] ?? []);
    // A limit may also stand for a DeviceClass, of which a node's status says nothing.
    const isClass = classes.some(({ metadata, spec }) =>
      [spec.extendedResourceName, CLASS_PREFIX + metadata.name].includes(resource)
    );
    if (isClass || amounts.some((amount) => Number.parseInt(amount) > 0)) return [];
    const isListed = amounts.length > 0;
    // A pod that has a node was admitted there, so it has the resource. The exception is a name
    // that is not in the node's status at all, which the kubelet ignores.
    if (pod.spec.nodeName && (isListed || nodes.length === 0)) return [];
    const who = pod.spec.nodeName
      ? "Its node has no"
      : nodes.length > 0
      ? "No node has a"
      : "nodeplug has no";
    return [[
      notServed(resource, answers, isListed) ??
        problem(`${who} resource called ${quote(resource)}`, choiceAmong(resource, served)),
    ]];
  });
}

function byClaims(
  surroundings: Surroundings,
  answers: readonly NodeAnswer[],
  served: readonly string[],
): Need[] {
  const { pod, claims, templates } = surroundings;
  return (pod.spec.resourceClaims ?? []).flatMap((own): Need[] => {
    const name = claimNameOf(pod, own), template = own.resourceClaimTemplateName;
    if (name === undefined) return missing("ResourceClaimTemplate", template ?? "", templates);
    const claim = claims?.find(({ metadata }) => metadata.name === name);
    if (claim === undefined) return missing("ResourceClaim", name, claims);
    // A claim that another pod has had allocated has its devices already.
    if (claim.status?.allocation) return outOfReach(claim, surroundings);
    return (claim.spec.devices?.requests ?? []).flatMap(({ exactly, firstAvailable }) => {
      const ways = (exactly ? [exactly] : firstAvailable ?? [])
        .map((request) => wayOf(request, { surroundings, answers, served }));
      return ways.every((way) => way !== undefined) ? [ways] : [];
    });
  });
}

/**
 * An allocated claim ties all its pods to the node of its devices. A pool's name begins with that
 * node's.
 */
function outOfReach({ metadata, status }: ResourceClaim, { pod, nodes }: Surroundings): Need[] {
  const name = status?.allocation?.devices?.results?.[0]?.pool.split("/")[0];
  const node = nodes?.find(({ metadata }) => metadata.name === name);
  const reason = node && !pod.spec.nodeName && whyNotOn(node, pod);
  if (!reason) return [];
  return [[
    problem(
      `Its claim ${quote(metadata.name)} has its devices on ${name}, but ${reason}`,
      "Let the pod run there, or give it a claim of its own",
    ),
  ]];
}

/** Undefined if the request is not for nodeplug, or needs no free device. */
function wayOf(
  { deviceClassName: name, allocationMode, count = 1, selectors = [], adminAccess }: DeviceRequest,
  { surroundings: { classes }, answers, served }: {
    surroundings: Surroundings;
    answers: readonly NodeAnswer[];
    served: readonly string[];
  },
): Wish | Notice | undefined {
  const deviceClass = classes?.find(({ metadata }) => metadata.name === name);
  const classSelectors = deviceClass?.spec.selectors ?? [];
  // A class that somebody has written by hand still has to name the resource.
  const resource = served.find((resource) =>
    deviceClassName(resource) === name ||
    classSelectors.some(({ cel }) => cel?.expression.includes(quote(resource)))
  );
  const hasDra = answers.some(({ answer }) =>
    answer.resources.some((one) => one.name === resource && one.dra)
  );
  if (resource && !hasDra) {
    return problem(
      `${resource} is not served through DRA`,
      `Give it dra: true, or ask for it with resources: { limits: { ${resource}: 1 } }`,
    );
  }
  if (classes && !deviceClass) {
    const fix = resource &&
      `Upgrade the chart, or apply the class that "kubectl nodeplug explain ${resource}" prints`;
    return problem(
      `There is no DeviceClass ${quote(name)}`,
      fix ?? choiceAmong(name, namesOf(classes)),
    );
  }
  if (resource === undefined || adminAccess) return undefined;
  const own = deviceClassName(resource) === name ? selectors : [...classSelectors, ...selectors];
  return {
    resource,
    count,
    wantsAll: allocationMode === "All",
    selectors: own.flatMap(({ cel }) => cel?.expression ?? []),
  };
}

/**
 * Why a resource is not to be had, if its name is known and so is not misspelt.
 *
 * @param isListed Whether some node's status has the resource, with none of it to give.
 */
function notServed(
  resource: string,
  answers: readonly NodeAnswer[],
  isListed: boolean,
): Notice | undefined {
  if (answers.some(({ answer }) => answer.skipped.some(({ name }) => name === resource))) {
    return problem(
      `No node serves ${resource}`,
      "Correct its onNodes, which leaves out every node that answered",
    );
  }
  if (isListed) {
    return problem(
      `No node has any ${resource} now, and nodeplug does not serve it`,
      "See to the plugin that used to, or put it back in nodeplug's config",
    );
  }
  return undefined;
}

function missing(kind: string, name: string, known: readonly Named[] | undefined): Need[] {
  if (known === undefined || namesOf(known).includes(name)) return [];
  return [[
    problem(`The pod's namespace has no ${kind} ${quote(name)}`, choiceAmong(name, namesOf(known))),
  ]];
}

function namesOf(objects: readonly Named[]): string[] {
  return objects.map(({ metadata }) => metadata.name);
}

function problem(headline: string, fix = "Make it first"): Notice {
  return { level: "problem", headline, facts: fact("Fix", fix) };
}
