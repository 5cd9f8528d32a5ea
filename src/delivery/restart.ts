// Decides where a container has its device files when it restarts, after the host or the config has
// changed.
//
// If its response has only a CDI name, the spec is all that counts, and the paths follow the
// config. If the response lists device files, the kubelet replays those at their first paths. The
// spec must then agree with them, and can only add the present path of a file that programs look
// for by the host's name.

import { attempt } from "../core/errors.ts";
import { type GrantedPath, type GrantedResponse, isNamedBy } from "../model/entry.ts";
import type { DevicePath, Hardware } from "../model/hardware.ts";
import type { ResourceSpec } from "../model/spec.ts";
import { place } from "./container_view.ts";

/** One piece of a container's hardware, with what its Allocate response said of it. */
export interface Member {
  readonly spec: ResourceSpec;
  readonly hardware: Hardware;
  readonly response: GrantedResponse;
}

/** One container's hardware, with the container paths that CDI gives it at a restart. */
export function atRestart(members: readonly Member[]): Hardware[] {
  // If an edit makes the container's paths collide, it keeps those that it was granted.
  const configured = members.map(movingWithKernel).map(asConfigured);
  return attempt(() => place(configured)) ? configured : members.map(asGranted);
}

/** With `udev`, programs look for every device file by its present name, as libusb always does. */
function movingWithKernel(member: Member): Member {
  const { hardware, response } = member;
  if (!response.udev) return member;
  const paths = hardware.paths.map((path) =>
    path.role && path.containerPath === path.path && !path.isNameTaken
      ? { ...path, moves: true }
      : path
  );
  return { ...member, hardware: { ...hardware, paths } };
}

/**
 * With only a CDI name in the response, the container's paths follow the config. Where CDI alone is
 * only the default for CRI-O, a device file stays at its granted path, as it would on containerd.
 * With `udev`, it also stays there if the container has another device at its new name.
 */
function asConfigured(member: Member): Hardware {
  const { spec, hardware, response } = member;
  if (response.cdi !== "only") return asGranted(member);
  const paths = hardware.paths.flatMap((path) => {
    const granted = response.paths.find((granted) => isNamedBy(granted, path));
    if (granted === undefined) return path.retained ? [] : path;
    const { containerPath, indexed = false } = granted;
    const isShutOut = response.udev && path.isNameTaken && path.containerPath === path.path;
    return (spec.keepsPaths || isShutOut) && !path.moves
      ? { ...path, containerPath, indexed }
      : path;
  });
  return { ...hardware, paths };
}

/**
 * The hardware at the paths that it was granted. The exception is a path that `moves`, such as a
 * USB bus file, which libusb looks for where the host has it now.
 */
function asGranted(member: Member): Hardware {
  // A response whose record was lost may have had any of the kernel's names, so the spec gives the
  // present one.
  const mayHaveMoved = member.response.udev !== undefined && member.response.guessed === true;
  return atGrantedPlaces(
    member,
    (placed, { path, containerPath }, now) =>
      now?.moves && containerPath === path
        ? { ...now, moves: now.path !== path || mayHaveMoved }
        : { ...placed, moves: false },
  );
}

/**
 * The hardware at the response's container paths. A device file that is gone keeps its place in
 * `{index}`.
 *
 * @param adjust Is given each such path, what the response said of it, and what it is now.
 */
export function atGrantedPlaces(
  { hardware, response }: Member,
  adjust: (placed: DevicePath, granted: GrantedPath, now: DevicePath | undefined) => DevicePath,
): Hardware {
  const paths = response.paths.map((granted) => {
    const { path, containerPath, indexed = false, shared = false } = granted;
    const now = hardware.paths.find((other) => isNamedBy(granted, other));
    const rest = now ?? { path, target: path, nodes: [], permissions: "", shared };
    return adjust({ ...rest, containerPath, indexed }, granted, now);
  });
  return { ...hardware, paths };
}
