import { Code, quote, RpcError } from "../core/errors.ts";
import { nodeNumber } from "../core/host_node.ts";
import { byName } from "../core/values.ts";
import { withDeadline } from "../core/waiting.ts";
import type { Booking } from "../ledger/booking.ts";
import { type GrantedPath, isNamedBy } from "../model/entry.ts";
import { reach } from "../model/reach.ts";
import { inSet, responseOf } from "../model/responses.ts";
import { withoutStale } from "../model/stale.ts";
import type { Tracked } from "./binding.ts";
import type { Passes } from "./passes.ts";
import type { Shared } from "./resource.ts";

/** How long a start waits for a device that has just been plugged in to settle. */
const SETTLE_MS = 3000;

/** One of a container's IDs, and the grant behind it. */
export interface Held {
  readonly booking: Booking;
  readonly id: string;
}

/** The error that keeps a container waiting. `reason` follows the ID in a sentence. */
export function refuseStart(id: string, reason: string): RpcError {
  return new RpcError(Code.FailedPrecondition, `The device ${quote(id)} ${reason}`);
}

/**
 * Looks again at the hardware behind one container's IDs.
 *
 * @throws {RpcError} With what happened and what to do, unless the container may start.
 */
export async function checkStart(
  held: readonly Held[],
  { shared, passes, signal }: { shared: Shared; passes: Passes; signal: AbortSignal },
): Promise<void> {
  const { bindings, host, clock } = shared;
  // A claim can be prepared again while its containers run.
  const starting = held.filter(({ booking, id }) => !responseOf(booking.entry, id).claim);
  const refusal = (): RpcError | undefined => {
    for (const { booking, id } of held) {
      // A runtime would make a directory for a mount's source that is missing.
      const source = responseOf(booking.entry, id).mounts?.find((path) => host.lacks(path));
      const reason = whyNot(booking, bindings.get(booking), id) ??
        (source && `comes with ${source}, which is missing. The container starts once it is back`);
      if (reason) return refuseStart(id, reason);
    }
  };
  const look = async (): Promise<void> => {
    for (const { booking } of held) bindings.invalidate(booking);
    await passes.run();
    for (const { booking } of starting) releaseOldNodes(booking, shared);
    await passes.run();
  };
  const isSettling = ({ booking }: Held): boolean => {
    const { finding } = bindings.get(booking) ?? {};
    return finding?.hardware !== undefined && finding.settling === true;
  };

  await look();
  if (refusal()) {
    // The device may be elsewhere, with the event lost, or may need only a moment more.
    host.poll();
    await look();
    await withDeadline(
      (signal) => passes.done.until(() => !held.some(isSettling), signal),
      { what: "The device", ms: SETTLE_MS, signal, clock },
    ).catch(() => {});
  }
  const error = refusal();
  if (error) throw error;
  noteSet(starting, shared);
  for (const one of starting) noteCurrent(one, shared);
  await passes.run();
}

/** Notes that an ID's container has the numbers that its device has now. */
export function noteCurrent({ booking, id }: Held, { ledger }: Shared): void {
  ledger.put(withoutStale(booking.entry, (other) => other === id));
}

/** Why the response that `id` was given no longer leads to its hardware. */
function whyNot(booking: Booking, binding: Tracked | undefined, id: string): string | undefined {
  const { entry, unrecorded, writeFailure } = booking;
  const { delivered: hardware, problem } = binding ?? {};
  const { cdi, paths, guessed, damaged } = responseOf(entry, id);
  if (damaged) return "has a damaged record, so what it stands for is not known. Delete the pod";
  if (unrecorded.has(id)) {
    return `cannot be recorded: ${writeFailure}. The container starts once it can be`;
  }
  if (!hardware || hardware.problem) return `is unhealthy: ${hardware?.problem ?? problem}`;
  const has = (path: GrantedPath): boolean => hardware.paths.some((now) => isNamedBy(path, now));
  const lost = paths.find((path) => (path.role ? path.required : cdi !== "only") && !has(path));
  if (lost === undefined) return undefined;
  if (lost.role) {
    return `has lost its node ${lost.role}, which the config names. The container starts once ` +
      "its driver is back; if the pod does not need that node, delete the pod";
  }
  const moved = hardware.paths.find(({ path, role, shared }) =>
    !role && !shared === !lost.shared && !paths.some((granted) => granted.path === path)
  );
  // A guess may name an optional path that the container never had.
  if (guessed && !moved) return undefined;
  return `was granted as ${lost.path}, ${
    moved ? `but is now at ${moved.path}` : "which is gone"
  }. ` +
    "Delete the pod so that it is allocated again; with cdi: true, pods follow such a change";
}

/**
 * An exclusive device's container is down at its start check, so it has no nodes from before, and
 * gives way to a pod that has come to have the same ones.
 */
function releaseOldNodes(booking: Booking, { ledger, bindings }: Shared): void {
  const { entry } = booking, binding = bindings.get(booking);
  if (entry.count > 1 || !binding?.finding.hardware) return;
  const present = reach(binding.finding.hardware);
  const old = binding.alive.filter((node) =>
    !present.includes(nodeNumber(node.entry)) || bindings.isDisputed(binding, node)
  );
  const nodes = entry.nodes.filter(({ path }) => !old.some((node) => node.path === path));
  if (old.length > 0) ledger.put({ ...entry, nodes });
}

/** Notes which hardware the container has together, since that names its CDI device. */
function noteSet(held: readonly Held[], { ledger }: Shared): void {
  const members = held.toSorted((a, b) => byName(a.booking.entry, b.booking.entry));
  const set = [...new Set(members.map(({ booking, id }) => responseOf(booking.entry, id).tag))];
  for (const { booking, id } of members) {
    const { entry } = booking, own = responseOf(entry, id), next = inSet(own, set);
    const responses = entry.responses.map((response) => response === own ? next : response);
    if (next !== own) ledger.put({ ...entry, responses });
  }
}
