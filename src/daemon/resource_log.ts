// Logs what happens to the resources' hardware: what becomes available or unhealthy, and each miss,
// which is something that a resource nearly matches or holds back. Only changes are logged, and
// only a few lines for each.

import type { Logger } from "../core/logger.ts";
import { difference } from "../core/values.ts";
import type { Unserved } from "../model/rules.ts";
import type { Offer, ResourceSnapshot } from "../model/snapshot.ts";
import { warningsFor } from "../explain/advice.ts";

/** Lines of one kind after one change. The rest are counted, and explain lists them all. */
export const MAX_LINES = 20;
const MORE = "More changed than is logged; see nodeplug explain";

/** Logs what happens to one resource's hardware, and each miss once for as long as it lasts. */
export class ResourceLog {
  /** How many times hardware has turned unhealthy. */
  losses = 0;
  readonly #logger: Logger;
  #offers: readonly Offer[] = [];
  /** The misses that were there last time, and so have been logged. */
  #told = new Set<string>();

  constructor(logger: Logger) {
    this.#logger = logger;
  }

  record({ spec: { name: resource }, offers, misses }: ResourceSnapshot): void {
    const logger = this.#logger, { removed, added } = difference(this.#offers, offers);
    this.#offers = offers;
    // Hardware can be listed in two parts, as when a pod holds only some of its shares.
    const before = new Set(removed.map((offer) => `${offer.name}\n${reasonOf(offer)}`));
    const wasHealthy = new Set(removed.filter(({ healthy }) => healthy).map(({ name }) => name));
    const news = added.filter((offer) => !before.has(`${offer.name}\n${reasonOf(offer)}`));
    for (const { name } of added.filter(({ healthy }) => healthy)) wasHealthy.delete(name);
    this.losses += news.filter(({ name }) => wasHealthy.delete(name)).length;
    for (const offer of news.slice(0, MAX_LINES)) {
      const { ids, hardware } = offer, reason = reasonOf(offer);
      const [id] = ids, fields = { resource, id, path: hardware?.paths[0]?.path };
      if (reason) logger.warn("Device is unhealthy", { ...fields, reason });
      else logger.info("Device is available", { ...fields, count: ids.length });
    }
    const warnings = (some: readonly Offer[]) =>
      warningsFor(some.flatMap(({ hardware }) => hardware ?? []));
    for (const text of difference(warnings(removed), warnings(added)).added) {
      logger.warn(text, { resource });
    }

    const told = new Set<string>();
    const fresh = misses.filter(({ subject, reason, minor }) => {
      const text = `${subject}: ${reason}`;
      return !minor && told.size < told.add(text).size && !this.#told.has(text);
    });
    this.#told = told;
    for (const { subject, reason } of fresh.slice(0, MAX_LINES)) {
      if (offers.some(({ hardware }) => hardware)) {
        logger.info("Not offered", { resource, subject, reason });
      } else logger.warn("Waiting for a device", { resource, subject, reason });
    }

    const more = Math.max(0, news.length - MAX_LINES) + Math.max(0, fresh.length - MAX_LINES);
    if (more > 0) logger.info(MORE, { resource, more });
  }
}

/**
 * Logs the patterns of smarter-device-manager's format that match nothing, and the matches that get
 * no resource. Each is logged once for as long as that lasts.
 */
export function logUnserved(
  logger: Logger,
  before: readonly Unserved[],
  now: readonly Unserved[],
): void {
  if (now === before) return;
  const told = new Set(before.map(({ name }) => name));
  const fresh = now.filter(({ name }) => !told.has(name)), more = fresh.length - MAX_LINES;
  for (const { name: subject, reason } of fresh.slice(-MAX_LINES)) {
    logger.warn("Not served", { subject, reason });
  }
  if (more > 0) logger.info(MORE, { more });
}

/**
 * What is wrong with an offer. Hardware that a pod holds stays healthy even if a program's `health`
 * hook objects, but the objection is logged all the same.
 */
function reasonOf({ problem, condition }: Offer): string | undefined {
  return problem ?? (condition?.withholds ? condition.reason : undefined);
}
