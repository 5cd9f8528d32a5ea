// Ends the process once a command has finished. A read of a USB device that never answers, or a log
// that nobody reads, would otherwise keep it alive for ever.

import process from "node:process";
import { mayBeBlocked } from "../core/blocking.ts";
import { abortable } from "../core/waiting.ts";

/** How long a log reader or a device may keep a process that has done its work. */
const GRACE_MS = 500;

/**
 * Lets the process end with `code`, and ends it if a stuck read or an unread log keeps it alive.
 * Output is waited for without limit, unless `stop` has aborted or does so meanwhile.
 */
export async function exit(code: number, stop: AbortSignal): Promise<void> {
  process.exitCode = code;
  if (!stop.aborted) {
    const written = [process.stdout, process.stderr]
      .map((stream) => new Promise((resolve) => stream.write("", resolve)));
    await abortable(Promise.all(written), stop).catch(() => process.exitCode = 130);
  }
  setTimeout(force, GRACE_MS).unref();
}

function force(): void {
  // Node's exit joins its threads, so only a signal can end a process in which one is stuck.
  if (!mayBeBlocked()) process.exit();
  process.stderr.write(
    "A device or a container's /dev has not answered a read, so nodeplug ends by a signal\n",
  );
  process.removeAllListeners("SIGTERM");
  process.kill(process.pid, "SIGTERM");
  // The first process of a container is immune to the signals that it sends itself.
  if (process.pid === 1) process.abort();
}
