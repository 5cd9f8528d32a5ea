import { matchesGlob } from "../core/glob.ts";
import { basename, normalize } from "../core/paths.ts";
import { MultiMap } from "../core/values.ts";
import { claimVariable } from "../delivery/claim_edits.ts";
import { ownVariable } from "../delivery/container_view.ts";
import { type RunningView, runningView } from "../delivery/running.ts";
import type { BoundId } from "../model/binding.ts";
import type { ResourceSpec } from "../model/spec.ts";
import type { Node } from "./kernel.ts";
import type { Started } from "./started.ts";

/** What a container has from one Allocate response, or from one request of a claim. */
export interface Part {
  readonly spec: ResourceSpec;
  readonly held: readonly BoundId[];
  readonly view: RunningView;
  /** The nodes that the container started with for these devices. */
  readonly own: readonly Node[];
}

/**
 * Tells which of a container's first nodes came from which grant.
 *
 * @param options.shared Gains the paths that it started with for a `with` that is newer than its grant.
 */
export function partsOf(
  started: Started,
  shares: readonly BoundId[],
  { firstAt, shared }: { firstAt: MultiMap<string, Node>; shared: Set<string> },
): Part[] {
  const keyOf = ({ entry: { spec }, response: { claim } }: BoundId): string =>
    claim ? claimVariable(spec.name, claim) : spec.name;
  const groups = new MultiMap<string, BoundId>(), keys = new Set(shares.map(keyOf));
  for (const share of shares) groups.add(keyOf(share), share);

  return [...keys].map((key) => {
    const held = groups.get(key), { entry: { spec }, response } = held[0] as BoundId;
    const variable = started.named.has(key) ? key : ownVariable(spec.name);
    // With CDI a path can differ at each start, and the variable says which it was. With CDI alone,
    // a granted path that it does not name may be another device's by now.
    const named = started.named.get(variable) ?? [];
    const isAlone = variable === key ||
      !shares.some((share) => share.entry.spec.name === spec.name && !held.includes(share));
    const namesAll = response.cdi === "only" && named.length > 0 && isAlone &&
      !Object.hasOwn(spec.env ?? {}, variable);
    const startedWith = (path: string): boolean =>
      firstAt.get(path).length > 0 && (!namesAll || named.includes(path));
    const view = runningView(held, startedWith);
    // The variable also names what an edit has added to `with` since the response.
    const added = named.filter((path) => !view.granted.includes(path) && comesWith(spec, path));
    for (const path of added) shared.add(path);
    const paths = [...view.granted.filter(startedWith), ...named]
      .filter((path) => !view.shared.includes(path) && !shared.has(path));
    // A runtime gives every node below a granted directory, but another plugin may put one there too.
    const others = new Set(
      [...started.pathsByResource].flatMap(([resource, paths]) =>
        resource === spec.name ? [] : paths
      )
        .flatMap((path) => firstAt.get(normalize(path))),
    );
    const own = paths.flatMap((path) =>
      firstAt.get(path).filter((node) => node.path === path || !others.has(node))
    );
    return { spec, held, view, own: [...new Set(own)] };
  });
}

/** The nodes at or below each path. A granted path may be a directory. */
export function byPlace(nodes: readonly Node[]): MultiMap<string, Node> {
  const places = new MultiMap<string, Node>();
  for (const node of nodes) {
    for (let at = node.path; at.length > "/dev".length; at = at.slice(0, at.lastIndexOf("/"))) {
      places.add(at, node);
    }
  }
  return places;
}

/** Whether a resource's `with` could put a node at a container path. The host may lack it by now. */
function comesWith(spec: ResourceSpec, path: string): boolean {
  return (spec.with ?? []).some(({ pattern, containerPath }) => {
    const parts = { "{target}": pattern, "{index}": "*" } as Readonly<Record<string, string>>;
    const glob = containerPath?.replace(
      /\{(name|target|index)\}|(?<=\/)$/g,
      (found) => parts[found] ?? basename(pattern),
    );
    return matchesGlob(glob ?? pattern, path);
  });
}
