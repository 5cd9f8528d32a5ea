// Keeps two instances from releasing one device at once. A standby can take over while the old
// instance's hook is still at work, as when a kubelet restarts during a rollout, and a hook may be
// slow to heed its signal. If the standby's own release ended first, the next pod would start on a
// device that is still being wiped.
//
// The lock is a socket, so that it ends with its process. A kubelet that starts leaves its
// directory alone.

import { messageOf } from "../core/errors.ts";
import type { Logger } from "../core/logger.ts";
import { usesDirectory } from "../core/state_files.ts";
import { type ClaimContext, SocketClaim } from "../plugin/socket_claim.ts";

/** What a lock is made with. */
export interface LockPlace extends Pick<ClaimContext, "pluginDirectory" | "transport" | "clock"> {
  readonly logger: Logger;
}

/**
 * Runs `work` once no other instance has the lock for `key`, and holds that until it has ended. If
 * the signal aborts first, `work` is not run.
 */
export async function withReleaseLock(
  { pluginDirectory, transport, clock, logger }: LockPlace,
  { key, signal }: { key: string; signal: AbortSignal },
  work: () => Promise<void>,
): Promise<void> {
  const directory = usesDirectory(pluginDirectory);
  const lock = new SocketClaim({
    resource: key,
    pluginDirectory: directory,
    transport,
    clock,
    signal,
  });
  try {
    transport.makeDirectory(directory);
    await lock.claim(() => ({}), () => {});
  } catch (error) {
    // Where no socket can be made, as below a very long path, going without is better than never
    // releasing.
    if (!signal.aborted) logger.warn("Cannot lock a release", { reason: messageOf(error) });
  }
  try {
    if (!signal.aborted) await work();
  } finally {
    await lock.release();
  }
}
