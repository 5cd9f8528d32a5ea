// Compares the ledger's claims with the kubelet's and the API server's, when the driver registers
// and after a failed prepare. The kubelet makes each prepare and unprepare only once. If the ledger
// is lost, or an unprepare never comes, nothing else would ever correct the record: a running pod's
// device would look free, or a free one would stay held.

import type { Clock } from "../../core/clock.ts";
import { messageOf, RpcError } from "../../core/errors.ts";
import type { Logger } from "../../core/logger.ts";
import { delay } from "../../core/waiting.ts";
import { type ApiClient, ApiError } from "../../kube/api_client.ts";
import { type ClaimName, getClaim } from "../../kube/resource_claims.ts";
import type { HolderSource } from "../../model/holder.ts";
import type { Preparer } from "./preparer.ts";

/**
 * How long a claim must look abandoned before it is released. A pod that is deleted by force is
 * gone from the API server before its containers have ended.
 */
const DOUBT_MS = 60_000;
/** A kubelet that has just started lists no pods, so it is asked again. */
const AGAIN_MS = 20_000;

interface AuditOptions {
  readonly driver: string;
  readonly api: ApiClient;
  readonly preparer: Preparer;
  readonly holders: HolderSource;
  readonly clock: Clock;
  readonly logger: Logger;
  readonly signal: AbortSignal;
}

/**
 * Prepares each claim that is in use and not in the ledger. Then unprepares each that the ledger
 * has, that no pod uses, and that is gone from the API server or has been allocated other devices.
 *
 * @throws If the kubelet or the API server could not say, or a claim may yet be prepared.
 */
export async function auditClaims(options: AuditOptions): Promise<void> {
  const { driver, api, preparer, holders, clock, logger, signal } = options;
  const keyOf = ({ namespace, name }: ClaimName): string => `${namespace}/${name}`;
  const byKey = (claims: readonly ClaimName[]) => new Map(claims.map((one) => [keyOf(one), one]));
  const recorded = () => preparer.recorded().map(({ response }) => response.claim);
  const inUse = async () =>
    byKey(
      (await holders.claimUsers()).filter(({ drivers }) => drivers.includes(driver))
        .map(({ namespace, claim: name }) => ({ namespace, name })),
    );
  const orphans = async (claims: readonly ClaimName[]): Promise<ClaimName[]> => {
    const used = await inUse(), found = [];
    for (const claim of new Map(claims.map((one) => [one.uid, one])).values()) {
      // The kubelet's list has no UIDs. If two recorded claims have one name, it may mean either.
      const hasNamesake = recorded().some((one) =>
        keyOf(one) === keyOf(claim) && one.uid !== claim.uid
      );
      if (used.has(keyOf(claim)) && !hasNamesake) continue;
      const now = await getClaim(api, claim, signal);
      if (!now || !preparer.isAsRecorded(now)) found.push(claim);
    }
    return found;
  };

  /**
   * Prepares the claims that are in use and have no record. Returns whether there is nothing to try
   * again.
   */
  const recover = async (): Promise<boolean> => {
    let isDone = true;
    for (const [key, claim] of await inUse()) {
      if (byKey(recorded()).has(key)) continue;
      try {
        await preparer.prepare(claim, signal, { isInUse: true });
        logger.info("Prepared a claim that had no record", { claim: key });
      } catch (error) {
        signal.throwIfAborted();
        logger.warn("Cannot prepare a claim", { claim: key, reason: messageOf(error) });
        if (error instanceof RpcError || error instanceof ApiError) isDone = false;
      }
    }
    return isDone;
  };

  await recover();
  const doubted = await orphans(recorded());
  await delay(doubted.length > 0 ? DOUBT_MS : AGAIN_MS, signal, clock);
  for (const claim of await orphans(doubted)) {
    if (preparer.recorded(claim.uid).length === 0) continue;
    await preparer.unprepare(claim.uid ?? "");
    logger.info("Released a claim that no longer has its devices", { claim: keyOf(claim) });
  }
  if (!await recover()) throw new Error("A claim that is in use has no record");
}
