// A resource may be a list of variants, and a node uses the first whose `onNodes` fits it. A
// resource that is written as one mapping is a list of one. The choice is made as the config is
// read, so to the rest of the daemon a node that moves to another variant has had its resource
// edited, and no more.

import { abridgedLine } from "../core/counting.ts";
import { quote } from "../core/errors.ts";
import type { ResourceSpec } from "../model/spec.ts";
import type { NodeSet } from "./node_set.ts";

/** What a resource is on some nodes. */
export interface Variant {
  readonly spec: ResourceSpec;
  /** The nodes that it fits. An earlier variant may take some of them. */
  readonly nodes: NodeSet;
}

/** A message shows this many globs of an `onNodes`. More would bury the reason. */
const MAX_SHOWN_GLOBS = 8;

/** The variant that a node uses, or the reason that it has none. */
export function variantFor(
  variants: readonly Variant[],
  nodeName: string | undefined,
): Variant | string {
  const name = nodeName?.trim().toLowerCase();
  if (!name) {
    // A later variant for every node may be the wrong one, since the first might have fitted.
    const [first] = variants;
    return first?.nodes.globs.length === 0 ? first : "it has onNodes, and NODE_NAME is not set";
  }
  const fitting = variants.find(({ nodes }) => nodes.has(name));
  if (fitting) return fitting;
  const list = abridgedLine(variants.flatMap(({ nodes }) => nodes.globs), MAX_SHOWN_GLOBS);
  const where = variants.length > 1 ? "the onNodes of any variant" : "onNodes";
  return `this node, ${quote(name)}, is not in ${where} (${list})`;
}

/** The nodes that the variants before the one at `index` fit, and so keep from it. */
export function nodesBefore(variants: readonly Variant[], index: number): NodeSet[] {
  return variants.slice(0, index).map(({ nodes }) => nodes);
}

/**
 * The sets of specs that some node may have together, so that the limits can be checked for each.
 * Each glob in an `onNodes` is taken for the name of a node, and "*" for a node that no other
 * names.
 */
export function* specsByNode(resources: readonly (readonly Variant[])[]): Iterable<ResourceSpec[]> {
  const globs = new Set(resources.flat().flatMap(({ nodes }) => nodes.included.list)).add("*");
  for (const glob of globs) {
    const fits = ({ nodes }: Variant): boolean =>
      nodes.included.cover(glob) && !nodes.excluded.cover(glob);
    yield resources.flatMap((variants) => variants.find(fits)?.spec ?? []);
  }
}
