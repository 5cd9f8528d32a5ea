import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { serve } from "../../mod.ts";
import { Changes, Latest } from "../../src/core/changes.ts";
import { recordingLogger } from "./rig.ts";

export const R = "t.io/thing";

export const devices = (...ids) => ids.map((id) => ({ id, nodes: [`/dev/${id}`] }));

/** Gives up on a wait that would otherwise hang the suite. */
export const patience = () => AbortSignal.timeout(20_000);

/** Serves a plugin until the end of the block. Without `devices`, `feed` sets its lists. */
export function serving({ transport, pluginDirectory }, plugin = {}, options = {}) {
  const stop = new AbortController(), lists = new Latest(), changes = new Changes();
  const logger = recordingLogger(), statuses = [];
  const done = serve({ resource: R, devices: (signal) => lists.follow(signal), ...plugin }, {
    ...{ transport, pluginDirectory, logger, signal: stop.signal, ...options },
    onStatus(status) {
      statuses.push(status);
      changes.notify();
    },
  });
  const close = () => (stop.abort(), done);
  return {
    ...{ done, statuses, close, logs: logger.lines, [Symbol.asyncDispose]: close },
    feed: (list) => lists.set(list),
    get state() {
      return statuses.at(-1)?.state;
    },
    until: (test) => changes.until(() => test(statuses.at(-1) ?? {}), patience()),
  };
}

/** A new folder that is removed at the end of the block. */
export function temporaryFolder() {
  const path = mkdtempSync(join(tmpdir(), "np-"));
  return { path, [Symbol.dispose]: () => rmSync(path, { recursive: true, force: true }) };
}

export function deferred() {
  let resolve;
  return { promise: new Promise((r) => resolve = r), resolve };
}
