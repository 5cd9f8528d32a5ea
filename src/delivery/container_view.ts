// Works out what one container sees of its hardware: the path of each device file, and the
// environment variables. Allocate responses, CDI specs and `follow` all use these functions, so
// they agree with each other.

import { quote } from "../core/errors.ts";
import { joinValues } from "../core/grant.ts";
import type { HostNode } from "../core/host_node.ts";
import { deviceId } from "../core/ids.ts";
import type { DevicePath, Hardware } from "../model/hardware.ts";
import { ownVariable, type ResourceSpec } from "../model/spec.ts";

/** One path of some hardware at its final place in a container. */
export interface Placement {
  readonly hardware: Hardware;
  readonly path: DevicePath;
  readonly containerPath: string;
}

/** A device file of the host, and where a container has it. */
export interface ContainerNode {
  readonly containerPath: string;
  readonly node: HostNode;
  readonly permissions: string;
}

/**
 * Gives each path of one container's hardware its path in the container. An `{index}` counts up
 * from 0, so two sticks with /dev/stick{index} are at /dev/stick0 and /dev/stick1.
 *
 * @throws If two device files would be at one path.
 */
export function place(hardware: readonly Hardware[]): Placement[] {
  const counts = new Map<string, number>(), taken = new Map<string, string>();
  const shared = new Set<string>();
  // A path that comes with each device is given once.
  const isFirst = (path: DevicePath): boolean =>
    !path.shared || shared.size < shared.add(`${path.path}\0${path.containerPath}`).size;
  return hardware.flatMap((hardware) =>
    hardware.paths.filter(isFirst).map((path) => {
      let { containerPath } = path;
      if (path.indexed) {
        const index = counts.get(containerPath) ?? 0;
        counts.set(containerPath, index + 1);
        containerPath = containerPath.replaceAll("{index}", String(index));
      }
      const other = taken.get(containerPath) ?? path.path;
      if (other !== path.path) {
        throw new Error(
          `Both ${quote(other)} and ${quote(path.path)} would be at ${quote(containerPath)}: ask ` +
            "for one device, or end their container path with a slash",
        );
      }
      taken.set(containerPath, path.path);
      return { hardware, path, containerPath };
    })
  );
}

/**
 * The device files of a placed path, each at its own path in the container. A directory has
 * several.
 */
export function nodesAt({ path, containerPath }: Placement): ContainerNode[] {
  const { nodes, target, permissions } = path;
  return nodes.map((node) => (
    { containerPath: containerPath + node.path.slice(target.length), node, permissions }
  ));
}

/** The variables that nodeplug sets for a container, except those that the config sets itself. */
export function variablesFor(
  { name: resource, policy, env = {} }: ResourceSpec,
  all: readonly Hardware[],
  placements: readonly Placement[],
): Record<string, string> {
  const devices = new Map(all.map((hardware): [Hardware, string[]] => [hardware, []]));
  for (const { hardware, containerPath } of placements) devices.get(hardware)?.push(containerPath);
  // KubeVirt and SR-IOV workloads read these, by names that keep their hyphens.
  const suffix = resource.toUpperCase().replace(/[./]/g, "_");
  const values = Object.entries(joinValues([...devices.keys()].map(({ variables }) => variables)))
    .map(([prefix, value]): [string, string] => [`${prefix}_${suffix}`, value]);
  if (policy.ownVariable) {
    const list = [...devices].map(([{ name, attributes }, paths]) => (
      { id: deviceId(name), paths, ...attributes }
    ));
    values.push([ownVariable(resource), JSON.stringify(list)]);
  }
  return Object.fromEntries(values.filter(([name]) => !Object.hasOwn(env, name)));
}
