// Reads what a pod asks of nodeplug, by its limits and by its claims, and finds the names in it that lead nowhere.

import { quote } from "../../core/errors.ts";
import { deviceClassName } from "../../frontends/dra/manifests.ts";
import { fact, type Notice } from "../notice.ts";
import { choiceAmong } from "../named.ts";
import type { NodeAnswer } from "../answers.ts";
import {
  claimNameOf,
  type Container,
  type DeviceRequest,
  type Named,
  type Surroundings,
} from "./objects.ts";

/** Some devices of one of nodeplug's resources that a pod needs. */
export interface Wish {
  readonly resource: string;
  readonly count: number;
  /** The expressions of the request, if a claim asks for them. Undefined for a limit. */
  readonly selectors?: readonly string[];
}

/** One thing that a pod needs, as the ways in which it can be met. A notice is a way that never can. */
export type Need = readonly (Wish | Notice)[];

/** What a pod needs. Whatever is another plugin's or driver's is left out. */
export function needsOf(surroundings: Surroundings, answers: readonly NodeAnswer[]): Need[] {
  const served = [
    ...new Set(answers.flatMap(({ answer }) => answer.resources.map(({ name }) => name))),
  ];
  return [...byLimits(surroundings, answers, served), ...byClaims(surroundings, answers, served)];
}

function byLimits(
  { pod, nodes = [] }: Surroundings,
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
    const isAnothers = nodes.some(({ status }) =>
      Number.parseInt(status.allocatable?.[resource] ?? "") > 0
    );
    return isAnothers ? [] : [[unknownResource(resource, answers, served)]];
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
    if (claim.status?.allocation) return [];
    return (claim.spec.devices?.requests ?? []).flatMap(({ exactly, firstAvailable }) => {
      const ways = (exactly ? [exactly] : firstAvailable ?? [])
        .map((request) => wayOf(request, { surroundings, answers, served }));
      return ways.every((way) => way !== undefined) ? [ways] : [];
    });
  });
}

/** Undefined if the request is not for nodeplug, or needs no free device. */
function wayOf(
  { deviceClassName: name, count = 1, selectors = [], adminAccess }: DeviceRequest,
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
  return { resource, count, selectors: own.flatMap(({ cel }) => cel?.expression ?? []) };
}

function unknownResource(
  resource: string,
  answers: readonly NodeAnswer[],
  served: readonly string[],
): Notice {
  if (answers.some(({ answer }) => answer.skipped.some(({ name }) => name === resource))) {
    return problem(
      `No node serves ${resource}`,
      "Correct its onNodes, which leaves out every node that answered",
    );
  }
  return problem(`No node has a resource called ${quote(resource)}`, choiceAmong(resource, served));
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
