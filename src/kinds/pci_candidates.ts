// Where to look for a granted PCI function: at its address, and nowhere else. A function has no
// serial, so the same model in the same slot is taken for it.

import type { Host } from "../host/host.ts";
import type { PciFunction } from "../host/pci.ts";
import type { Granted, Missing } from "../model/finding.ts";
import { cardKeys, evidenceIn, type Keys } from "../model/keys.ts";
import { cardEvidence } from "./evidence.ts";
import { identify } from "./identify.ts";
import { modelOf } from "./pci_rules.ts";
import { suspectsOf } from "./suspects.ts";

/**
 * The function that a grant stands for, or why its pod cannot have it.
 *
 * @param whyUnusable Says why a function is not on the driver that the kind needs.
 */
export function findFunction(
  host: Host,
  { name, keys: [keys] }: Granted,
  whyUnusable: (member: PciFunction) => string | undefined,
): PciFunction | Missing {
  const address = keys?.address ?? name;
  const before = evidenceIn({ ...keys, address });
  const there = host.pci.get(address);
  // A VFIO group's device file lasts while any of its functions is bound, so it proves nothing.
  const candidates = there
    ? [{ device: there, evidence: cardEvidence(address, modelOf(there)), nodes: [], lasted: false }]
    : [];
  const found = identify(before, candidates);
  const missing = (problem: string): Missing => ({ problem, suspects: suspectsOf(host, before) });
  if (!found.device) return missing(found.problem);
  const problem = whyUnusable(found.device);
  // A function without its driver is still in its slot, as during an upgrade of that driver. It
  // must not count as unplugged, or `evictAfter` would delete its pod.
  return problem ? { ...missing(problem), unsure: true } : found.device;
}

/** The keys of a function as it is now. */
export function functionKeys(member: PciFunction): Keys {
  return cardKeys(cardEvidence(member.name, modelOf(member)));
}
