import type { Logger } from "../core/logger.ts";
import { shareId } from "../inventory/ids.ts";
import type { ResourceSnapshot } from "../inventory/snapshot.ts";
import { warningsFor } from "./advice.ts";
import type { Change } from "../inventory/offers.ts";

/** Lines of one kind after one scan. The rest are counted, and explain lists them all. */
const MAX_LINES = 20;

/** Logs what happens to one resource's hardware, and each miss once for as long as it lasts. */
export class ResourceLog {
  readonly #logger: Logger;
  #told = new Set<string>();

  constructor(logger: Logger) {
    this.#logger = logger;
  }

  record(survey: ResourceSnapshot, changes: readonly Change[]): void {
    const { spec } = survey, resource = spec.name, logger = this.#logger;
    for (const { hardware, problem: reason } of changes.slice(0, MAX_LINES)) {
      const fields = { resource, id: shareId(spec, hardware), path: hardware.parts[0]?.path };
      if (reason) logger.warn("Device is unhealthy", { ...fields, reason });
      else logger.info("Device is available", { ...fields, count: hardware.count });
    }

    const told = new Set<string>();
    const isNews = (text: string): boolean => !this.#told.has(text) && !told.has(text);
    const misses = [];
    for (const miss of survey.misses) {
      const text = `${miss.subject}: ${miss.reason}`;
      if (isNews(text)) misses.push(miss);
      told.add(text);
    }
    for (const { subject, reason } of misses.slice(0, MAX_LINES)) {
      if (survey.hardware.length > 0) logger.info("Not offered", { resource, subject, reason });
      else logger.warn("Waiting for a device", { resource, subject, reason });
    }
    for (const warning of warningsFor(survey)) {
      if (isNews(warning)) logger.warn(warning, { resource });
      told.add(warning);
    }
    this.#told = told;

    const more = Math.max(0, changes.length - MAX_LINES) + Math.max(0, misses.length - MAX_LINES);
    if (more > 0) {
      logger.info("More changed than is logged; see nodeplug explain", { resource, more });
    }
  }
}
