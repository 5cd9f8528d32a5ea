import type { Logger } from "../core/logger.ts";
import type { Unserved } from "../model/rules.ts";

/** Lines after one change. The rest are counted. */
const MAX_LINES = 20;

/** Logs each thing that a config's rules ask for in vain, once for as long as that lasts. */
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
  if (more > 0) logger.info("More changed than is logged; see nodeplug explain", { more });
}
