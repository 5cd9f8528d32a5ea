// Works out which device files a container that is still running should have now, for `follow`.
// That is what a restart would give it. It also keeps the paths that it started with, since its
// programs may open those again, and gets any files that its devices have gained.

import { attempt } from "../core/errors.ts";
import { byName } from "../core/values.ts";
import type { BoundId } from "../model/binding.ts";
import { isNamedBy } from "../model/entry.ts";
import { type Hardware, isCommon } from "../model/hardware.ts";
import { reach } from "../model/reach.ts";
import { type ContainerNode, nodesAt, place, type Placement } from "./container_view.ts";
import { presentNames } from "./present_names.ts";
import { atGrantedPlaces, atRestart, type Member } from "./restart.ts";

/**
 * Why a device file is at its path: the device has gained it since the grant, the response put it
 * there, or a restart would put it there now. Where two are at one path, the higher rank wins.
 */
export const Rank = { Gained: 1, Granted: 2, Current: 3 } as const;

/** A device file of a running container. */
interface RankedNode extends ContainerNode {
  readonly rank: number;
}

/**
 * What a running container should have of one resource. `follow` leaves the paths in `with` alone,
 * except for one that leads to the container's own exclusive device, such as its link in
 * /dev/serial/by-id.
 */
export interface RunningView {
  /** The container paths that its Allocate response named for its own devices. */
  readonly granted: readonly string[];
  /** Those of `granted` that came from `with`. */
  readonly links: readonly string[];
  /** The container paths that the response named for the rest of `with`, which is left alone. */
  readonly common: readonly string[];
  readonly nodes: readonly RankedNode[];
  /**
   * The numbers that now belong to the device which the container was given at a path. There are
   * none if that device is away, or if it is not known which of several it was.
   */
  reachAt(containerPath: string): number[];
}

/**
 * The device files that a restart with CDI would give one container, and those that its devices
 * have gained.
 *
 * @param startedWith Whether the container had a device file of this resource at a path when it
 *   started.
 */
export function runningView(
  shares: readonly BoundId[],
  startedWith: (path: string) => boolean,
): RunningView {
  const distinct = new Map(shares.map((share) => [share.entry.name, share]));
  const members = [...distinct.values()].map((
    { entry: { spec, name, count }, response, present },
  ) => (
    { spec, response, hardware: present ?? { name, count, paths: [] } }
  )).sort((a, b) => byName(a.hardware, b.hardware));
  const responded = members.map(asResponded), granted = place(responded);
  // Gained device files come last, so that no `{index}` of the others changes.
  const fitting = [...responded];
  let grown = granted;
  for (const one of members.flatMap(gained)) {
    const placed = attempt(() => place([...fitting, one]));
    if (placed) fitting.push(one);
    grown = placed ?? grown;
  }
  const restarted = attempt(() => place(atRestart(members.map(keepingPlaces)))) ?? [];
  const own = (placements: readonly Placement[]) =>
    placements.filter(({ path }) => !isCommon(path));
  const ranked = (rank: number, placements: readonly Placement[]): RankedNode[] =>
    own(placements).flatMap(nodesAt).map((node) => ({ ...node, rank }));
  const moving = (placements: readonly Placement[]) => placements.filter(({ path }) => path.moves);
  // With `udev`, programs go by the kernel's names, so those take the place of names that were
  // left.
  const further = (placed: readonly Placement[]): RankedNode[] =>
    members[0]?.response.udev && restarted.length > 0
      ? ranked(Rank.Current, presentNames(members, restarted))
      : ranked(Rank.Gained, presentNames(members, placed));
  const nodes = members[0]?.response.cdi === "only"
    // An edit may have moved a device file, and the container keeps it where it had it too.
    ? [
      ...ranked(
        Rank.Granted,
        granted.filter(({ path, containerPath }) => !path.moves && startedWith(containerPath)),
      ),
      ...further(restarted),
      ...ranked(Rank.Current, restarted),
    ]
    : [
      ...ranked(Rank.Gained, grown.slice(granted.length)),
      ...further(grown),
      ...ranked(Rank.Granted, granted),
      ...ranked(Rank.Current, moving([...grown.slice(granted.length), ...restarted])),
    ];
  return {
    granted: pathsOf(own(granted)),
    links: pathsOf(own(granted).filter(({ path }) => path.shared)),
    common: pathsOf(granted.filter(({ path }) => isCommon(path))),
    nodes,
    reachAt(path) {
      const owner = members.length === 1
        ? members[0]
        : granted.find(({ containerPath }) => `${path}/`.startsWith(`${containerPath}/`));
      return owner ? reach(owner.hardware) : [];
    },
  };
}

function pathsOf(placements: readonly Placement[]): string[] {
  return placements.map(({ containerPath }) => containerPath);
}

/**
 * The hardware just as the response gave it. A path from `with` counts as the device's own if it
 * did then, even if the host lacks it now. With CDI alone, the permissions are the config's.
 */
function asResponded(member: Member): Hardware {
  const isCdi = member.response.cdi === "only";
  return atGrantedPlaces(
    member,
    (placed, { path, shared = false, required = false, permissions }) => (
      {
        ...placed,
        path,
        shared,
        required,
        permissions: isCdi ? placed.permissions : permissions ?? placed.permissions,
      }
    ),
  );
}

/**
 * A device that lacks a device file is laid out as it was granted, or the next device file would
 * take its `{index}`.
 */
function keepingPlaces(member: Member): Member {
  const { hardware: { paths }, response } = member;
  const isWhole = response.paths.every((granted) => paths.some((now) => isNamedBy(granted, now)));
  return isWhole ? member : { ...member, response: { ...response, cdi: "also" } };
}

/**
 * Each path that the config gives and the response did not name. They come one by one, as some may
 * clash.
 */
function gained({ hardware, response }: Member): Hardware[] {
  const paths = hardware.paths.filter((path) =>
    !path.retained && !response.paths.some((granted) => isNamedBy(granted, path))
  );
  return paths.map((path) => ({ ...hardware, paths: [path] }));
}
