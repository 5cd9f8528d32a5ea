import { quote } from "../core/errors.ts";
import { joinValues } from "../core/grant.ts";
import type { DevicePath, Hardware } from "../model/hardware.ts";
import { deviceId } from "../core/ids.ts";

/** A part at its final path in one container. */
export interface Placement {
  readonly hardware: Hardware;
  readonly part: DevicePath;
  readonly containerPath: string;
}

/** Each piece of hardware once, in the order that `{index}` and the variables follow. */
export function inOrder(hardware: readonly Hardware[]): Hardware[] {
  return [...new Map(hardware.map((item) => [item.identity, item])).values()]
    .sort((a, b) => a.identity < b.identity ? -1 : 1);
}

/**
 * Lays out one container's hardware, counting each `{index}` up from 0.
 *
 * @throws If two nodes would be at one path.
 */
export function place(hardware: readonly Hardware[]): Placement[] {
  const counts = new Map<string, number>(), taken = new Map<string, string>();
  return hardware.flatMap((hardware) =>
    hardware.parts.map((part) => {
      let { containerPath } = part;
      if (part.indexed) {
        const index = counts.get(containerPath) ?? 0;
        counts.set(containerPath, index + 1);
        containerPath = containerPath.replaceAll("{index}", String(index));
      }
      const other = taken.get(containerPath) ?? part.path;
      if (other !== part.path) {
        throw new Error(
          `Both ${quote(other)} and ${quote(part.path)} would be at ${quote(containerPath)}: ask ` +
            "for one device, or end their container path with a slash",
        );
      }
      taken.set(containerPath, part.path);
      return { hardware, part, containerPath };
    })
  );
}

/** The name of the variable in which a resource describes a container's devices. */
export function ownVariable(resource: string): string {
  return `NODEPLUG_${resource.toUpperCase().replace(/\W/g, "_")}`;
}

/** The resource's own variable, as a list of each device's ID, paths and attributes in JSON. */
export function describe(
  resource: string,
  placements: readonly Placement[],
): Record<string, string> {
  const devices = new Map<Hardware, { id: string; paths: string[] }>();
  for (const { hardware, containerPath } of placements) {
    const device = devices.get(hardware) ??
      { id: deviceId(hardware.identity), paths: [], ...hardware.attributes };
    devices.set(hardware, device);
    device.paths.push(containerPath);
  }
  return { [ownVariable(resource)]: JSON.stringify([...devices.values()]) };
}

/** The variables that KubeVirt and SR-IOV workloads read. Their names keep hyphens. */
export function announce(resource: string, hardware: readonly Hardware[]): Record<string, string> {
  const suffix = resource.toUpperCase().replace(/[./]/g, "_");
  const values = Object.entries(joinValues(hardware.map(({ variables }) => variables)));
  return Object.fromEntries(values.map(([prefix, value]) => [`${prefix}_${suffix}`, value]));
}
