// Works out one resource's offers, which are its device IDs with their health: what it matches,
// less what is withheld, plus the IDs that its pods hold.
//
// Each piece of hardware first gets a verdict, as if there were no pods. The few that a pod or the
// host has a say in then get an exception to that. Last come the displaced grants, whose hardware
// has moved, is unplugged or has left the config, and whose IDs must stay listed.

import { memoize } from "../core/memo.ts";
import { byName, countLeading } from "../core/values.ts";
import type { Binding } from "../model/binding.ts";
import type { Miss } from "../model/hardware.ts";
import { nameInResource } from "../model/held.ts";
import type { Scanned } from "../model/scan.ts";
import type { Offer, ResourceSnapshot } from "../model/snapshot.ts";
import {
  type Displaced,
  isInPlace,
  isStillOffered,
  onlyForItsPod,
  underHeldName,
} from "./displaced.ts";
import type { Interests } from "./interests.ts";
import { earlierOwners, type Match, matchesOf, matchOf } from "./overlaps.ts";
import {
  type Exception,
  exceptionTo,
  hasTopology,
  renamed,
  type Verdict,
  verdictsOn,
} from "./verdicts.ts";
import { type Objection, objectionTo } from "./withholding.ts";

/** A resource's offers for the hardware that is there and the pods that are running. */
export interface Offered {
  readonly snapshot: ResourceSnapshot;
  /**
   * How soon the kubelet should be asked which pods have gone. It is "urgent" if hardware waits for
   * a pod to go, and "idle" if a pod's going would change the list.
   */
  readonly need: "urgent" | "idle" | undefined;
}

/** How a resource's list differs from what it would be if there were no pods. */
interface Departures {
  readonly exceptions: readonly Exception[];
  /**
   * The resource's grants whose hardware is not under its usual ID, and what is listed for each.
   */
  readonly displaced: readonly Binding[];
  readonly moved: readonly Displaced[];
}

/** What bears on all of a resource's hardware. */
interface Circumstances {
  readonly grants: ReadonlyMap<string, Binding>;
  readonly common: Objection | undefined;
  readonly leftover: boolean;
  readonly interests: Interests;
}

const NO_DEPARTURES: Departures = { exceptions: [], displaced: [], moved: [] };
const NO_GRANTS: ReadonlyMap<string, Binding> = new Map();

/**
 * The offers of a resource. They are the same object as last time if nothing that matters differs.
 */
export function offersOf(resource: Scanned, interests: Interests): Offered {
  const { name } = resource.spec;
  const grants = interests.grants.get(name) ?? NO_GRANTS;
  const common = commonObjection(resource, interests);
  const verdicts = verdictsOn(resource, interests.overlaps.losers.get(name), common);
  const leftover = !interests.overlaps.order.has(name);
  // On a node with hundreds of resources, most have no pod and are of no concern to any.
  const { exceptions, moved, displaced } = grants.size > 0 || interests.concerned.has(name)
    ? departuresFrom(verdicts, resource, { grants, common, leftover, interests })
    : NO_DEPARTURES;
  return assembled(verdicts, resource, leftover, exceptions, moved, displaced);
}

/** Judges again the hardware that a grant or the host has a say in. */
function departuresFrom(
  verdicts: readonly Verdict[],
  resource: Scanned,
  { grants, common, leftover, interests }: Circumstances,
): Departures {
  const { spec } = resource;
  const { overlaps, advice } = interests;
  const named = (name: string): Verdict | undefined => verdictNamed(verdicts, name);
  const verdictOn = (match: Match): Verdict | [] => {
    const verdict = named(match.hardware.name);
    return verdict?.match === match ? verdict : [];
  };
  const grantOf = ({ offer }: Verdict): Binding | undefined =>
    grants.get(nameInResource(spec, offer.name));

  const displaced = new Set<Binding>();
  const concerned = new Set(interests.concerned.get(spec.name)?.flatMap(verdictOn));
  for (const binding of grants.values()) {
    const usual = named(binding.entry.name);
    if (usual) concerned.add(usual);
    if (!isInPlace(binding, usual)) displaced.add(binding);
  }

  // A displaced grant is listed under the ID that its pod holds, and then not under its usual one.
  const exceptions = new Map<Verdict, Exception>();
  const moved: Displaced[] = [];
  const topology = hasTopology(resource);
  for (const own of displaced) {
    if (!own.offered || leftover || !isStillOffered(own, spec)) {
      moved.push(onlyForItsPod(own));
      continue;
    }
    const match = matchOf(own.offered, spec);
    for (const verdict of overlaps.matches.at(own.direct).flatMap(verdictOn)) {
      const grant = grantOf(verdict);
      if (!grant || displaced.has(grant)) exceptions.set(verdict, renamed(verdict));
    }
    const earlier = earlierOwners(overlaps, spec.name, match.numbers);
    const others = interests.othersIn(match, own);
    const uses = interests.hostUsesOf(match);
    moved.push(underHeldName(own, match, earlier, common, others, uses, advice, topology));
  }

  for (const verdict of concerned) {
    if (exceptions.has(verdict)) continue;
    const { match } = verdict;
    const grant = grantOf(verdict);
    // The grant of this ID is this hardware's own, unless it has been displaced by it.
    const namesake = grant && displaced.has(grant) ? grant : undefined;
    const own = namesake ? undefined : grant;
    const others = interests.othersIn(match, own);
    const uses = interests.hostUsesOf(match);
    const exception = exceptionTo(verdict, own, namesake, others, uses, advice);
    if (exception) exceptions.set(verdict, exception);
  }
  return { exceptions: [...exceptions.values()], moved, displaced: [...displaced] };
}

/** The verdict on the hardware of some name. `verdicts` are in order of name. */
function verdictNamed(verdicts: readonly Verdict[], name: string): Verdict | undefined {
  const verdict = verdicts[countLeading(verdicts, ({ offer }) => offer.name <= name) - 1];
  return verdict?.offer.name === name ? verdict : undefined;
}

/** What stands in the way of all a resource's hardware, if anything does. */
function commonObjection(
  resource: Scanned,
  interests: Interests,
): Objection | undefined {
  const { spec, scan: { lack } } = resource;
  const { overlaps, advice } = interests;
  if (lack) return sameObjection(spec, { reason: lack });
  for (const match of matchesOf(resource).shared) {
    const lost = overlaps.losers.get(spec.name)?.get(match);
    // Only what a pod surely has counts here, and not what may be its missing device. Otherwise one
    // unplugged device could stop a whole resource.
    const others = interests.othersIn(match, undefined).map(withoutSuspects);
    const { reason, awaitsPod = false } = objectionTo({ ...match, lost, others, advice }) ?? {};
    if (reason === undefined) continue;
    const text = `it comes with ${match.hardware.name}, and ${reason}`;
    return sameObjection(spec, { reason: text, awaitsPod });
  }
  return undefined;
}

function withoutSuspects(binding: Binding): Binding {
  return { ...binding, suspects: [] };
}

/** Keeps an objection one object for as long as it says the same, as every verdict rests on it. */
function sameObjection(owner: object, { reason, awaitsPod = false }: Objection): Objection {
  return objectionOf(owner, reason, awaitsPod);
}

const objectionOf = memoize((_owner: object, reason: string, awaitsPod: boolean): Objection => (
  { reason, awaitsPod }
));

/** Puts the list together. This is the only step here that goes over all of the hardware. */
const assembled = memoize((
  verdicts: readonly Verdict[],
  { spec, scan }: Scanned,
  leftover: boolean,
  exceptions: readonly Exception[],
  moved: readonly Displaced[],
  displaced: readonly Binding[],
): Offered => {
  const excepted = new Map(exceptions.map((exception) => [exception.verdict, exception]));
  const movedOffers = moved.flatMap(({ offers }) => offers);
  // A scan may have a complaint about hardware that is offered after all, under a held ID.
  const misses: Miss[] = scan.misses.filter(({ name }) =>
    !movedOffers.some((offer) => offer.healthy && offer.name === name)
  );
  const offers: Offer[] = [];
  let awaitsPod = moved.some(({ awaitsPod }) => awaitsPod);
  for (const verdict of verdicts) {
    const exception = excepted.get(verdict);
    const { offer, objection } = exception ?? verdict;
    // A verdict always has its offer, in case a pod holds it. An exception has one only if it is
    // listed.
    const isListed = exception !== undefined || objection === undefined;
    if (offer && isListed) offers.push(offer);
    if (objection) {
      const { match: { hardware }, lost } = verdict, { reason } = objection;
      misses.push({ subject: hardware.name, reason, hardware, isTaken: lost !== undefined });
    }
    if (objection?.awaitsPod) awaitsPod = true;
  }

  // Pods from before an edit may need PreStartContainer, the device plugin or a DRA driver,
  // although the config does not.
  const driver = leftover ? undefined : spec.dra;
  const claims = displaced.flatMap(({ entry }) => entry.claims ?? []);
  const snapshot: ResourceSnapshot = {
    spec,
    offers: moved.length > 0 ? offers.concat(movedOffers).sort(byName) : offers,
    misses,
    matched: scan.hardware.length + (scan.reserved?.length ?? 0),
    leftover,
    startCheck: (!leftover && spec.policy.startCheck) ||
      displaced.some(({ entry }) => entry.spec.policy.startCheck),
    byPlugin: (!leftover && !driver) || displaced.some(({ holders }) => holders.size > 0),
    drivers: [...new Set([driver ?? [], claims.map(({ claim }) => claim.driver)].flat())],
  };
  const mayChange = moved.length > 0 || exceptions.some(({ offer }) => offer?.problemOnceFree);
  return { snapshot, need: awaitsPod ? "urgent" : mayChange ? "idle" : undefined };
});
