// Whether a pod's own spec keeps it off a node. A free device on such a node is of no use to it.
// The scheduler's other reasons, such as a lack of memory, are left to its own message.

import type { Node, Pod, Requirement, Taint } from "./objects.ts";

/** Why the pod may not run on a node, if its nodeSelector, its affinity or a taint says so. */
export function whyNotOn(
  { metadata: { name, labels = {} }, spec: { taints = [] } }: Node,
  { spec }: Pod,
): string | undefined {
  const unmet = Object.entries(spec.nodeSelector ?? {}).find(([key, value]) =>
    labels[key] !== value
  );
  if (unmet) return `the pod's nodeSelector asks for ${unmet.join("=")}`;

  const terms = spec.affinity?.nodeAffinity?.requiredDuringSchedulingIgnoredDuringExecution
    ?.nodeSelectorTerms;
  // To the scheduler, a term with no requirement in it matches no node.
  const fits = terms?.some(({ matchExpressions = [], matchFields = [] }) =>
    matchExpressions.length + matchFields.length > 0 &&
    matchExpressions.every((one) => isMet(one, labels[one.key])) &&
    matchFields.every((one) => isMet(one, name))
  );
  if (fits === false) return "the pod's node affinity rules the node out";

  const taint = taints.find((taint) =>
    taint.effect !== "PreferNoSchedule" && !spec.tolerations?.some((one) => tolerates(one, taint))
  );
  return taint && `the pod does not tolerate the node's taint ${taint.key}`;
}

function isMet({ operator, values = [] }: Requirement, value: string | undefined): boolean {
  switch (operator) {
    case "In":
      return values.some((one) => one === value);
    case "NotIn":
      return values.every((one) => one !== value);
    case "Exists":
      return value !== undefined;
    case "DoesNotExist":
      return value === undefined;
    default:
      return operator === "Gt"
        ? Number(value) > Number(values[0])
        : Number(value) < Number(values[0]);
  }
}

function tolerates(
  { key, operator, value = "", effect }: Taint & { operator?: string },
  taint: Taint,
): boolean {
  return (!effect || effect === taint.effect) && (!key || key === taint.key) &&
    (operator === "Exists" || value === (taint.value ?? ""));
}
