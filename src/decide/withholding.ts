// The rules for when hardware that a resource has matched is kept from new pods. Every piece of
// hardware is put to each rule in turn, and the first reason stands. It is shown in the log and by
// `explain`, so it should name the cause and the fix.
//
// To add a rule, write a function of a `Situation` and put it in `RULES`. It must depend on nothing
// else, since it is called again only when the situation has changed.

import { isBlock } from "../core/host_node.ts";
import { intersects } from "../core/values.ts";
import type { Binding } from "../model/binding.ts";
import { isNamedBy, responsesOf } from "../model/entry.ts";
import { describeHolder } from "../model/held.ts";
import { directReach, exclude } from "../model/reach.ts";
import { firstInTheWay } from "./holding.ts";
import { isDirectory, type Match } from "./overlaps.ts";

/** One piece of a resource's hardware, and everyone who has a say in it. */
export interface Situation extends Match {
  /**
   * Why an earlier match has it, if one does. That may be of this resource, or of one written
   * first.
   */
  readonly lost?: string | undefined;
  /** What stands in the way of all the resource's hardware, such as a path in `with`. */
  readonly common?: Objection | undefined;
  /** The grant of this very hardware. It is undefined while the hardware is free. */
  readonly own?: Binding | undefined;
  /** The grant that has this hardware's usual ID for some other hardware, which has moved. */
  readonly namesake?: Binding | undefined;
  /** The other grants whose pods have, may come to have or can open any of its device files. */
  readonly others: readonly Binding[];
  /** What the host itself does with device files, by their numbers, if it uses any of these. */
  readonly hostUses?: ReadonlyMap<number, string> | undefined;
  /** How to let nodeplug ask the kubelet about its pods, if it cannot. */
  readonly advice?: string | undefined;
}

/** Why some hardware is not offered. */
export interface Objection {
  /** It follows the hardware's name in a sentence, as in "/dev/sda: the host has mounted it". */
  readonly reason: string;
  /** Set if a pod's end would lift it, so that the kubelet should be asked about its pods. */
  readonly awaitsPod?: boolean;
  /** Set if it is for the next pod only. Hardware that a pod holds already stays healthy. */
  readonly onlyIfFree?: boolean;
}

type Rule = (situation: Situation) => Objection | undefined;

const RULES: readonly Rule[] = [
  belongsToAnotherMatch,
  lacksWhatAllNeed,
  isHeldUnderAnotherId,
  hasItsIdTaken,
  awaitsAReturn,
  isOpenInStaleContainer,
  isUsedByHost,
];

/** Why some hardware may not go to a new pod, if it may not. */
export function objectionTo(situation: Situation): Objection | undefined {
  let onceFree: Objection | undefined;
  for (const rule of RULES) {
    const objection = rule(situation);
    if (objection?.onlyIfFree && situation.own) onceFree ??= objection;
    else if (objection) return objection;
  }
  return onceFree;
}

/** The objection of a grant, whose holder is named after `preface`. */
export function waitFor(binding: Binding, preface: string, advice = ""): Objection {
  return { reason: preface + describeHolder(binding) + advice, awaitsPod: true };
}

function belongsToAnotherMatch({ lost }: Situation): Objection | undefined {
  return lost === undefined ? undefined : { reason: lost };
}

function lacksWhatAllNeed({ common }: Situation): Objection | undefined {
  return common;
}

/**
 * An edit can give held hardware a new ID, which the kubelet takes for a free device. And while
 * stick A is unplugged, any free stick in A's port might be A. A stick that a pod holds is exempt
 * from that suspicion, since its own grant says which it is.
 */
function isHeldUnderAnotherId(situation: Situation): Objection | undefined {
  const { hardware, numbers, others, own, namesake, advice } = situation;
  if (others.length === 0) return undefined;
  const direct = own && directReach(hardware);
  const wish = { numbers, direct, count: hardware.count, heedsSuspects: !own && !namesake };
  const holder = firstInTheWay(others, wish);
  if (holder) return waitFor(holder, doubtAbout(holder, numbers), advice);

  // Release 0.2.0 could give sr0 and sg0 of one drive to different pods. Those pods keep them, but
  // neither file goes to a new pod while the other is held.
  const sharer = direct &&
    others.find(({ entry, holds }) => exclude(entry, hardware) && intersects(holds, direct));
  return sharer && { ...waitFor(sharer, "", advice), onlyIfFree: true };
}

/** How a reason begins if it is not certain that a grant has these device files. */
function doubtAbout({ entry, holds, offered }: Binding, numbers: readonly number[]): string {
  if (entry.untraced && !intersects(holds, numbers)) {
    return "it may be the device of a record that is damaged. Delete that pod: ";
  }
  return offered ? "" : "it may be a device that is missing: ";
}

/** A pod's stick has moved out of port 3 and taken its ID along, and another stick is in there. */
function hasItsIdTaken({ namesake, advice }: Situation): Objection | undefined {
  return namesake && waitFor(namesake, "its ID is held for other hardware: ", advice);
}

/**
 * While a pod's USB sound card is unplugged, /dev/snd has nothing of it. But the card will come
 * back into that directory, and a pod that had been given the directory could then not restart.
 */
function awaitsAReturn({ hardware, others, advice }: Situation): Objection | undefined {
  if (others.length === 0) return undefined;
  const directories = hardware.paths.filter(isDirectory).map(({ target }) => target);
  const holder = others.find((other) =>
    exclude(other.entry, hardware) &&
    missingPaths(other).some((path) => directories.some((at) => path.startsWith(`${at}/`)))
  );
  return holder && waitFor(holder, "a device that is missing may come back into it: ", advice);
}

/**
 * The kernel has given it the numbers of an unplugged device, which a running container still has.
 * It is offered once that container has restarted, has been refused a start, has been changed by
 * `follow`, or has gone with its pod. A ResourceClaim's container starts without nodeplug being
 * asked, so its numbers are not known and nothing is withheld for it.
 *
 * Hardware that a pod holds already is not withheld. So if two held sticks swap numbers, each
 * container can open the other's until it restarts, unless the resource has `follow`.
 */
function isOpenInStaleContainer(situation: Situation): Objection | undefined {
  if (situation.others.length === 0 || !isGuardedAndExclusive(situation)) return undefined;
  const holder = situation.others.find(({ exposes }) => intersects(exposes, situation.numbers));
  const preface = "it has the numbers of a device that was unplugged, so a running container can " +
    "open it. Restart that container: ";
  return holder && { ...waitFor(holder, preface, situation.advice), onlyIfFree: true };
}

/**
 * The host has mounted it, swaps to it or exports it. A disk that is only read comes to no harm.
 */
function isUsedByHost(situation: Situation): Objection | undefined {
  const { hardware, numbers, hostUses } = situation;
  if (!hostUses || !isGuardedAndExclusive(situation)) return undefined;
  const isWritable = hardware.paths.some(({ permissions, shared }) =>
    !shared && permissions.includes("w")
  );
  const used = numbers.find((number) => hostUses.has(number) && (isWritable || !isBlock(number)));
  return used === undefined
    ? undefined
    : { reason: hostUses.get(used) as string, onlyIfFree: true };
}

/**
 * Only exclusive hardware in nodeplug's own config format is promised to be out of everyone else's
 * reach.
 */
function isGuardedAndExclusive({ spec, hardware }: Situation): boolean {
  return spec.policy.guarded && hardware.count === 1;
}

/** Where the device files were that a grant has lost, and that a replug would bring back. */
export function missingPaths({ entry, lasting, present }: Binding): string[] {
  const granted = responsesOf(entry).flatMap(({ paths }) => paths)
    .filter((path) => !path.shared && !present?.paths.some((now) => isNamedBy(path, now)));
  const gone = entry.nodes.filter(({ path }) => !lasting.some((node) => node.path === path));
  return [...granted, ...gone].map(({ path }) => path);
}
