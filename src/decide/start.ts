// Decides whether a container may start. The kubelet replays the Allocate response at each start,
// perhaps after a replug or a reboot, so the question is whether that response still leads to the
// hardware that was granted. A refusal only makes the container wait, and the kubelet tries again.

import { nodeNumber } from "../core/host_node.ts";
import { byName } from "../core/values.ts";
import type { Binding } from "../model/binding.ts";
import {
  type GrantedPath,
  type GrantedResponse,
  isNamedBy,
  type LedgerEntry,
} from "../model/entry.ts";
import type { Hardware } from "../model/hardware.ts";
import { exclude, reach } from "../model/reach.ts";
import { inSet, responseOf } from "../model/responses.ts";
import type { Offer } from "../model/snapshot.ts";
import { withCurrent } from "../model/stale.ts";

/** One of a container's IDs, and the grant behind it. */
export interface Starting {
  readonly binding: Binding;
  readonly id: string;
}

/** What a start also depends on, apart from the binding. */
interface Circumstances {
  /** The offer that has the ID. */
  readonly offer: Offer | undefined;
  /** Why the grant is not on disk, if it is not. */
  readonly unwritten: string | undefined;
  /** A host path that the response mounts and the host lacks, if there is one. */
  readonly missingMount: string | undefined;
}

/** Why a container may not start, as the rest of a sentence that begins with the device's ID. */
export function whyNoStart(
  { binding: { entry, hardware, problem }, id }: Starting,
  { offer, unwritten, missingMount }: Circumstances,
): string | undefined {
  const response = responseOf(entry, id);
  if (response.damaged) {
    return "has a damaged record, so what it stands for is not known. Delete the pod";
  }
  if (unwritten) return `cannot be recorded: ${unwritten}. The container starts once it can be`;
  if (!hardware) return `is unhealthy: ${problem}`;
  // The hardware was allocated while nodeplug still took its last pod to hold it, and so listed it
  // as healthy. Whatever would have withheld it from a new pod has to stop this first start
  // instead.
  if (entry.provisional && offer?.problemOnceFree) {
    return `is not free yet: ${offer.problemOnceFree}`;
  }
  if (entry.provisional && offer?.condition) {
    return `is not ready: ${offer.condition.reason}. The container starts once it is`;
  }
  // A runtime would make a directory for a mount's source that is missing.
  return whyOutdated(response, hardware) ??
    (missingMount &&
      `comes with ${missingMount}, which is missing. The container starts once it is back`);
}

/** Why a response no longer leads to all that the container needs of its hardware. */
function whyOutdated(
  { cdi, paths, guessed }: GrantedResponse,
  hardware: Hardware,
): string | undefined {
  // A link or a CDI name follows the hardware, but a plain path in the response has to be there.
  const isNeeded = ({ role, required, optional }: GrantedPath): boolean =>
    role ? !!required : cdi !== "only" && !optional;
  const lost = paths.find((path) =>
    isNeeded(path) && !hardware.paths.some((now) => isNamedBy(path, now))
  );
  if (lost === undefined) return undefined;
  if (lost.role) {
    return `has lost its device file ${lost.role}, which the config names. The container starts once ` +
      "its driver is back; if the pod does not need that file, delete the pod";
  }
  // A path that the response lacks is where the lost one went, if both or neither are from `with`.
  const moved = hardware.paths.find(({ path, role, shared = false }) =>
    !role && shared === (lost.shared ?? false) && !paths.some((granted) => granted.path === path)
  );
  // If the ledger had no record of the response, it was guessed from the config, and may name an
  // optional path that the container never had.
  if (guessed && !moved) return undefined;
  const where = moved ? `but is now at ${moved.path}` : "which is gone";
  return `was granted as ${lost.path}, ${where}. Delete the pod so that it is allocated again; ` +
    "with cdi: true, pods follow such a change";
}

/**
 * The entry without the device files that its container had before, but would not get now. An
 * exclusive device's container is down when PreStartContainer is called, so it no longer has them.
 * It also gives way to another pod that has come to have the same ones, as after a write that
 * failed.
 */
export function withoutOldNodes(binding: Binding, all: readonly Binding[]): LedgerEntry {
  const { entry, finding, lasting } = binding;
  if (entry.count > 1 || !finding.hardware) return entry;
  const present = reach(finding.hardware);
  const isDisputed = (path: string): boolean =>
    all.some((other) =>
      other !== binding && other.entry.spec.policy.guarded && exclude(other.entry, entry) &&
      other.lasting.some((node) => node.path === path)
    );
  const old = lasting.filter((node) =>
    !present.includes(nodeNumber(node.entry)) || isDisputed(node.path)
  );
  const nodes = entry.nodes.filter(({ path }) => !old.some((node) => node.path === path));
  return old.length > 0 ? { ...entry, nodes } : entry;
}

/** The tags of all the hardware that one container has, which together name its CDI device. */
export function setOf(container: readonly Starting[]): string[] {
  const sorted = container.toSorted((a, b) => byName(a.binding.entry, b.binding.entry));
  return [...new Set(sorted.map(({ binding, id }) => responseOf(binding.entry, id).tag))];
}

/**
 * An entry once the container of one of its IDs has passed its check.
 *
 * @param set The container's {@linkcode setOf}.
 */
export function started(
  entry: LedgerEntry,
  { binding, id }: Starting,
  set: readonly string[],
): LedgerEntry {
  const own = responseOf(entry, id);
  const responses = entry.responses.map((one) => one === own ? inSet(own, set) : one);
  const next = { ...entry, responses, provisional: undefined };
  return withCurrent(next, id, binding.hardware?.paths ?? []);
}
