// Names some of a cluster's nodes, in an `onNodes` and in comments, briefly even if they are a
// thousand.

import { abridged } from "../core/counting.ts";
import { groupBy } from "../core/values.ts";
import { modelName, oneOrMore, type Value } from "./entry.ts";
import type { Member } from "./fleet_pools.ts";
import type { Variant } from "./fleet_variants.ts";

/** With more nodes than this in an `onNodes`, globs stand for those whose names begin alike. */
const MAX_PLAIN_NAMES = 20;
/** A comment names this many nodes, and this many models. */
export const MAX_NAMED = 5;
/** A device may call itself anything. */
const MAX_LABEL = 80;

/** The value of a variant's `onNodes`, or undefined if it is for every node. */
export function onNodesOf(
  { nodes, isDefault }: Variant,
  all: readonly string[],
): Value | undefined {
  if (nodes.length === 0) return undefined;
  const globs = nodes.length > MAX_PLAIN_NAMES ? byPrefix(nodes, all) : nodes.map(globFor);
  return oneOrMore(globs.map((glob) => isDefault ? `!${glob}` : glob));
}

function globFor(name: string): string {
  return name.replace(/^!|[*?[\\]/g, "\\$&");
}

/** Globs such as "rack1-*" that match these nodes, and no other that was scanned. */
function byPrefix(nodes: readonly string[], all: readonly string[]): string[] {
  const prefixesOf = (name: string): string[] =>
    [...name.matchAll(/[-.]/g)].map(({ index }) => name.slice(0, index + 1));
  const own = new Set(nodes);
  const taken = new Set(all.filter((name) => !own.has(name)).flatMap(prefixesOf));
  const groups = groupBy(nodes, (name) => prefixesOf(name).find((prefix) => !taken.has(prefix)));
  return [...groups].flatMap(([prefix, names]) =>
    prefix !== undefined && names.length > MAX_NAMED ? `${globFor(prefix)}*` : names.map(globFor)
  );
}

/** Says which nodes have which models, as in "FT232R (0403:6001) on a (serial A1), b (2)". */
export function whoHasWhat(members: readonly Member[], total: number): string {
  const found = members.flatMap(({ node, hardware }) => hardware.map((part) => ({ node, part })));
  const byModel = groupBy(found, ({ part: { id, label, address, nodes: [path] } }) => {
    const name = modelName(label?.slice(0, MAX_LABEL), id);
    return name ?? address ?? path?.replace(/\d+/g, "*") ?? "";
  });
  const models = [...byModel].sort(([, a], [, b]) => b.length - a.length).map(([model, same]) => {
    const holders = [...groupBy(same, ({ node }) => node.name)].map(
      ([name, [{ part }, ...more]]) => {
        if (more.length > 0) return `${name} (${more.length + 1})`;
        return part.serial ? `${name} (serial ${part.serial.slice(0, MAX_LABEL)})` : name;
      },
    );
    const isEverywhere = holders.length === total && total > MAX_NAMED;
    return `${model} on ${isEverywhere ? `all ${total} nodes` : firstOf(holders, ", ")}`;
  });
  return firstOf(models, "; ");
}

function firstOf(items: readonly string[], separator: string): string {
  return abridged(items, MAX_NAMED).join(separator);
}
