import { isGlob, matchesGlob, textMatcher } from "../core/glob.ts";
import type { NodeChoice, ResourceSpec, Selector, Source } from "../model/spec.ts";
import type { Config } from "./config.ts";

/**
 * Finds each resource that can never have a device on any host, because one that is written before it
 * takes all that it selects. It reports only what the config alone makes certain.
 */
export function findShadows({ resources, onNodes = new Map() }: Config): string[] {
  const guarded = resources.filter(({ policy }) => policy.guarded);
  const isEverywhere = (first: ResourceSpec, later: ResourceSpec): boolean =>
    !onNodes.has(first.name) ||
    coversAll(onNodes.get(first.name), onNodes.get(later.name), matchesGlob);
  return guarded.flatMap((later, i) => {
    const first = guarded.slice(0, i)
      .find((first) => takesAll(first.source, later.source) && isEverywhere(first, later));
    return first === undefined
      ? []
      : `${later.name} can never have a device, as ${first.name} is ` +
        "written first and takes all that it selects. Write it first, or give both a count above 1";
  });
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

/** A resource takes a device only if it has each node that `nodes` or `containerPath` names. */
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
export function coversAll(
  wide: readonly string[] = [],
  narrow: readonly string[] | undefined,
  matches: (glob: string, text: string) => boolean,
): boolean {
  return narrow?.every((text) =>
    wide.some((glob) => glob === text || (!isGlob(text) && matches(glob, text)))
  ) ?? false;
}
