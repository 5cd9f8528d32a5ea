// Finds resources that can never have a device. When two resources match the same device, the one
// that is written first has it, unless both have a `count` above 1. So `path: /dev/tty*` leaves
// nothing for a later `path: /dev/ttyUSB0`, and is said to shadow it. Only `validate` looks for
// this.

import { isGlob, matchesGlob, textMatcher } from "../core/glob.ts";
import type { NodeChoice, Selector, Source } from "../model/spec.ts";
import type { Config } from "./config.ts";
import type { NodeSet } from "./node_set.ts";
import { nodesBefore, type Variant } from "./variants.ts";

/**
 * Finds each resource or variant that can never have a device on any host, because a resource that
 * is written before it takes all that it selects. It reports only what the config alone makes
 * certain.
 *
 * @param config It must have been read with `anyNode`.
 */
export function findShadows({ variants: resources = [] }: Config): string[] {
  return resources.flatMap((variants, i) =>
    variants.flatMap((later, n) => {
      const before = nodesBefore(variants, n);
      const first = resources.slice(0, i).find((first) => shadows(first, later, before));
      // A variant that no node uses has a warning of its own.
      if (first === undefined || later.nodes.isWithin(before)) return [];
      const what = variants.length > 1 ? `Variant ${n + 1} of ${later.spec.name}` : later.spec.name;
      return `${what} can never have a device, as ${first[0]?.spec.name} is written first ` +
        "and takes all that it selects. Write it first, or give both a count above 1";
    })
  );
}

/**
 * Whether each node that uses `later` uses a variant of `first` which takes all its devices.
 *
 * @param before The nodes that the earlier variants of its own resource keep from `later`.
 */
function shadows(first: readonly Variant[], later: Variant, before: readonly NodeSet[]): boolean {
  const takes = first.map(({ spec }) => takesAll(spec.source, later.spec.source));
  if (!takes.includes(true)) return false;
  // If a variant of `first` does not take everything on one of `later`'s nodes, that node may never
  // get to the variants after it. So only those before it count.
  const spares = first.findIndex(({ nodes }, i) =>
    !takes[i] && !nodes.isApartFrom(later.nodes) && !nodes.isWithin(before)
  );
  const taking = first.filter((_, i) => takes[i] && (spares < 0 || i < spares));
  return later.nodes.isWithin([...before, ...taking.map(({ nodes }) => nodes)]);
}

/** Whether a resource's own `exclude` surely leaves out every device that it selects. */
export function excludesAll(source: Source): boolean {
  if ("paths" in source) {
    const patterns = source.paths.map(({ pattern }) => pattern);
    return !!source.exclude && coversAll(source.exclude, patterns, matchesGlob);
  }
  if (!("selectors" in source)) return false;
  const exclude: readonly Selector<string>[] = source.exclude ?? [];
  return source.selectors.every((one) => exclude.some((wider) => includes(wider, one)));
}

function takesAll(first: Source, later: Source): boolean {
  const isShared = (source: Source): boolean => "count" in source && source.count > 1;
  if ((isShared(first) && isShared(later)) || ("exclude" in first && first.exclude)) return false;
  if ("paths" in first && "paths" in later) {
    const [taken, wanted] = [first, later].map(({ paths }) => paths.map(({ pattern }) => pattern));
    // A bundle takes nothing while it lacks a path, so it must need no more than the later one.
    const isMade = first.kind === "path" || coversAll(wanted, taken, () => false);
    return isMade && coversAll(taken, wanted, matchesGlob);
  }
  if (!("selectors" in first) || !("selectors" in later) || first.kind !== later.kind) return false;
  const selectors: readonly Selector<string>[] = first.selectors;
  return sharesNodes(first, later) &&
    later.selectors.every((one) => selectors.some((wider) => includes(wider, one)));
}

/**
 * Whether `first` takes a device file that `later` would need, on every device that `later` could
 * use. A resource takes a device only if that has each file which `nodes` or `containerPath` names.
 * Every USB device has the file "bus", which gives access to the whole of it.
 */
function sharesNodes(first: Partial<NodeChoice>, later: Partial<NodeChoice>): boolean {
  const needs = ({ nodes = [], containerPaths = {} }: Partial<NodeChoice>): string[] => [
    ...nodes,
    ...Object.keys(containerPaths),
  ];
  return needs(first).every((node) => node === "bus" || needs(later).includes(node)) &&
    (!first.nodes || !later.nodes ||
      first.nodes.some((node) => node === "bus" || later.nodes?.includes(node)));
}

function includes(wider: Selector<string>, one: Selector<string>): boolean {
  const matches = (glob: string, text: string): boolean => textMatcher(glob)(text);
  return Object.entries(wider).every(([key, globs]) =>
    !globs || coversAll(globs, one[key], matches)
  );
}

/** Whether whatever meets one of `narrow` surely meets one of `wide`. */
function coversAll(
  wide: readonly string[] = [],
  narrow: readonly string[] | undefined,
  matches: (glob: string, text: string) => boolean,
): boolean {
  return narrow?.every((text) =>
    wide.some((glob) => glob === text || (!isGlob(text) && matches(glob, text)))
  ) ?? false;
}
