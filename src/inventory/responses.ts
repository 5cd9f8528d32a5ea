import { digest } from "../core/ids.ts";
import { equal } from "../core/values.ts";
import type { GrantedPath, GrantedResponse, LedgerEntry } from "../model/grant.ts";
import type { Hardware } from "../model/hardware.ts";
import type { CdiMode } from "../model/spec.ts";

// The kubelet replays an Allocate response at each start, so the ledger keeps what each one said.

/** Sets that one response remembers. The start check brings back any that is still in use. */
const MAX_SETS = 64;

/** What a response that is given now says of the hardware, before it joins a set. */
export function responseFor(hardware: Hardware, cdi: CdiMode | undefined): GrantedResponse {
  const paths = hardware.paths.map((
    { path, containerPath, indexed, role, required },
  ): GrantedPath => (
    { path, containerPath, indexed, role, required }
  ));
  // Beside nodes, a CDI device keeps their container paths, so its name must tell them apart.
  const suffix = cdi === "also"
    ? `\0${digest(paths.map((p) => p.containerPath).join("\0"), 8)}`
    : "";
  return { cdi, tag: hardware.name + suffix, sets: [], paths };
}

/** The response that `id` was given. */
export function responseOf({ responses }: LedgerEntry, id: string): GrantedResponse {
  return responses.find(({ ids }) => ids?.includes(id)) ?? responses[0] as GrantedResponse;
}

/** The response, noting that it is delivered in `set` if it goes through CDI. */
export function inSet(response: GrantedResponse, set: readonly string[]): GrantedResponse {
  if (!response.cdi || response.sets.some((known) => equal(known, set))) return response;
  return { ...response, sets: [...response.sets, set].slice(-MAX_SETS) };
}

/**
 * The responses of shared hardware once `ids` have been given `next`.
 *
 * @param held The IDs that pods may hold already. It is called only if the hardware has changed.
 */
export function withResponse(
  [newest, ...older]: readonly GrantedResponse[],
  { next, ids, held }: { next: GrantedResponse; ids: readonly string[]; held: () => string[] },
): GrantedResponse[] {
  const same = newest !== undefined && newest.cdi === next.cdi && equal(newest.paths, next.paths);
  if (newest && !same) {
    const named = new Set(older.flatMap((response) => response.ids ?? []));
    older.unshift({ ...newest, ids: held().filter((id) => !named.has(id)) });
  }
  const first = same ? next.sets.reduce(inSet, newest) : next;
  return [first, ...withoutIds(older, (id) => ids.includes(id))];
}

/** The responses, less the IDs that `isOver` picks and any older response that then has none. */
export function withoutIds(
  responses: readonly GrantedResponse[],
  isOver: (id: string) => boolean,
): GrantedResponse[] {
  return responses.map((r) => r.ids ? { ...r, ids: r.ids.filter((id) => !isOver(id)) } : r)
    .filter(({ ids }) => ids?.length !== 0);
}
