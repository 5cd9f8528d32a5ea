// Handles the errors that nothing catches in a program with hooks. A hook can leave a timer, a
// listener or a promise behind, and what those throw reaches no caller. Nothing tells which device
// such an error is about, or even that it is the author's and not nodeplug's.

import process from "node:process";
import { messageOf } from "../core/errors.ts";
import type { LogFields, Logger } from "../core/logger.ts";

/**
 * Logs each error that nothing has caught. A rejected promise has interrupted only its own work, so
 * the daemon serves on. A throw may have left anything half done, so `onFatal` is called, and
 * should stop the daemon.
 */
export function logStrayErrors(logger: Logger, onFatal: () => void): void {
  process.on("unhandledRejection", (error) => {
    logger.error("A promise was rejected, and nothing handled it", fieldsOf(error));
  });
  process.on("uncaughtException", (error) => {
    logger.error(
      "An error was thrown outside any hook's call, so the daemon stops",
      fieldsOf(error),
    );
    onFatal();
  });
}

function fieldsOf(error: unknown): LogFields {
  return { reason: messageOf(error), stack: error instanceof Error ? error.stack : undefined };
}
