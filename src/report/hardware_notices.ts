// The notices about hardware that is unplugged or withheld: which device it is, where it was last
// seen, and what to do. A daemon's JSON gives the cause as a sentence and has no code for it, so
// the two causes that get a fix of their own here are told by their wording.

import { counted } from "../core/counting.ts";
import { groupBy } from "../core/values.ts";
import { VANISHED } from "../model/snapshot.ts";
import { causeAndFix, type Fact, fact, type Notice, someFacts } from "./notice.ts";
import { nameAndPlaceOf, nameOf, placeOf, whoHas } from "./phrases.ts";
import { type NodeHardware, total } from "./answers.ts";

/**
 * How a reason ends if a pod holds the hardware under another ID, as in "pod default/a still holds
 * it as example.com/stick".
 */
const HELD_BY_ANOTHER = /still holds? it as \S+$/;

/** The notices about all that is away or withheld. Devices with one cause share a notice. */
export function hardwareNotices(hardware: readonly NodeHardware[]): Notice[] {
  const troubled = hardware.filter(({ state }) => state === "away" || state === "withheld");
  const unheld = groupBy(
    troubled.filter(({ held }) => held === 0),
    ({ resource, state, reason }) => `${resource} ${state} ${reason}`,
  );
  return [
    ...troubled.filter(({ held }) => held > 0).map(lostByItsPod),
    ...[...unheld.values()].map((alike) =>
      alike[0].state === "away" ? gone(alike) : withheld(alike)
    ),
  ];
}

/** A pod's own device, which is away or which it may not have. */
export function lostByItsPod(one: NodeHardware): Notice {
  const what = one.state === "away" ? "is unplugged" : "is withheld";
  return {
    level: "problem",
    headline: `The ${one.resource} of ${whoHas(one)} ${what}`,
    facts: [
      ...whichAndWhere([one]),
      ...one.state === "away" ? howToReturn(one) : causeAndFix(one.reason),
    ],
  };
}

/** Free hardware that has gone within the last hour. */
function gone(alike: readonly [NodeHardware, ...NodeHardware[]]): Notice {
  const [{ resource, path, model }] = alike, isOne = alike.length === 1;
  const them = isOne ? "it" : "them";
  // Nothing records which device was behind a free path, so nothing tells if it has come back.
  const doubt = path && !model
    ? `, unless ${isOne ? "it is" : "they are"} back under another name`
    : "";
  return {
    level: "warning",
    headline: `${devices(alike)} of ${resource} ${isOne ? "is" : "are"} unplugged`,
    facts: [
      ...whichAndWhere(alike),
      ...fact(
        "Fix",
        `Plug ${them} in again${doubt}. If you do not, nodeplug forgets ${them} within an hour`,
      ),
    ],
  };
}

/** Hardware that is there, and that no new pod gets. All of it has one reason. */
function withheld(alike: readonly [NodeHardware, ...NodeHardware[]]): Notice {
  const [{ resource, reason = "" }] = alike;
  const fix = HELD_BY_ANOTHER.test(reason)
    ? "It is offered once that pod has ended, or has restarted with its own device"
    : undefined;
  return {
    level: "problem",
    headline: `${devices(alike)} of ${resource} ${alike.length === 1 ? "is" : "are"} withheld`,
    facts: [...whichAndWhere(alike), ...causeAndFix(reason, fix)],
  };
}

/**
 * A device that a pod keeps, although a `health` hook objects or the next pod could not have it.
 */
export function unfitForNextPod(one: NodeHardware): Notice {
  return {
    level: "warning",
    headline: `The ${one.resource} of ${whoHas(one)} is not ready for another pod`,
    facts: [...whichAndWhere([one]), ...causeAndFix(one.reason)],
  };
}

/** One node's hardware of a resource, of which Kubernetes hands out less than is free. */
export function countedAgainst(pool: readonly [NodeHardware, ...NodeHardware[]]): Notice {
  const [{ resource }] = pool;
  const missing = pool.filter(({ state, held }) => held > 0 && state !== "in use");
  const pods = whoHas({ holders: missing.flatMap(({ holders }) => holders) });
  const free = pool.filter(({ free }) => free > 0);
  return {
    level: "problem",
    headline: `Kubernetes will not hand out ${
      total(free, "free") === 1 ? "the" : "every"
    } free ${resource}`,
    facts: [
      ...someFacts("Free", free.map(nameAndPlaceOf)),
      ...someFacts("Missing", missing.map(nameAndPlaceOf)),
      ...fact(
        "Cause",
        "The scheduler only counts a node's healthy devices and its pods' requests. So the request " +
          `of ${pods}, whose device is missing, counts against one that is free`,
      ),
      ...fact(
        "Fix",
        `Bring the missing device back, or delete ${pods}. With dra: true this does not happen`,
      ),
    ],
  };
}

function devices({ length }: readonly NodeHardware[]): string {
  return length === 1 ? "A device" : counted(length, "device");
}

function whichAndWhere(alike: readonly [NodeHardware, ...NodeHardware[]]): Fact[] {
  if (alike.length > 1) return someFacts("Devices", alike.map(nameAndPlaceOf));
  const [one] = alike, name = nameOf(one), place = placeOf(one);
  return [
    ...fact("Device", name),
    ...fact(one.state === "away" ? "Last seen" : "Where", place !== name && place),
  ];
}

function howToReturn(one: NodeHardware): Fact[] {
  const { reason = VANISHED, nowOn } = one;
  const now = fact("Now", nowOn && `A device with its model and serial is on ${nowOn}`);
  // A reason that does not begin "it is gone" has more to say, such as that another device is in
  // its port.
  if (!reason.startsWith(VANISHED)) return [...now, ...causeAndFix(reason)];
  const orElse = nowOn ? ", so that its successor can go there" : " to give the device up";
  return [...now, ...fact("Fix", `${whereToPlug(one)}. Or delete the pod${orElse}`)];
}

function whereToPlug({ knownBy, path, port, node }: NodeHardware): string {
  if (knownBy === "serial") return `Plug it in again, in any port${node ? ` of ${node}` : ""}`;
  if (path) return `Plug it in again, so that it is at ${path}`;
  return port ? "Plug it into the same port again" : "Put it back where it was";
}
