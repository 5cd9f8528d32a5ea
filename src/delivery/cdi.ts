import type { Hardware } from "../model/hardware.ts";
import { announce, describe, place } from "./container_view.ts";
import type { Layout } from "./layout.ts";

/** Who owns a node in the container, and its mode. What is not given is copied from the host. */
export interface Ownership {
  readonly uid?: number;
  readonly gid?: number;
  readonly mode?: number;
}

/** Options for {@linkcode cdiSpec}. */
export interface CdiOptions {
  readonly resource: string;
  readonly layout: Layout;
  readonly ownership: Ownership;
}

/**
 * The text of a CDI spec with one CDI device for each set of hardware. A container names a single
 * one for all that it holds, since `{index}` and the variables depend on the whole set.
 *
 * @returns Undefined if there are none, as a spec may not be empty.
 */
export function cdiSpec(
  sets: readonly (readonly Hardware[])[],
  { resource, layout, ownership }: CdiOptions,
): string | undefined {
  const devices = sets.flatMap((hardware) => {
    let placements;
    try {
      placements = place(hardware);
    } catch {
      return []; // An edit made its paths collide. With no entry, its container does not start.
    }
    // CDI takes neither links nor directories.
    const nodes = placements.flatMap(({ part, containerPath }) =>
      part.leaves.map(({ path, entry }) => ({
        path: containerPath + path.slice(part.target.length),
        hostPath: path,
        type: entry.type[0],
        major: entry.major,
        minor: entry.minor,
        fileMode: ownership.mode ?? entry.mode,
        permissions: part.permissions,
        uid: ownership.uid ?? entry.uid,
        gid: ownership.gid ?? entry.gid,
      }))
    );
    const env = { ...announce(resource, hardware), ...describe(resource, placements) };
    return {
      name: layout.cdiDevice(hardware.map(({ identity }) => identity)),
      containerEdits: {
        deviceNodes: [...new Map(nodes.map((node) => [node.path, node])).values()],
        env: Object.entries(env).map(([name, value]) => `${name}=${value}`),
      },
    };
  });
  if (devices.length === 0) return undefined;
  // 0.5.0 is the first version with hostPath.
  return `${JSON.stringify({ cdiVersion: "0.5.0", kind: layout.cdiKind, devices }, null, 1)}\n`;
}
