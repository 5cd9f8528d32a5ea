import type { DeviceNode, FullGrant, Grant, Mount } from "./device.ts";
import { quote } from "./errors.ts";

/** Whether `text` is one to three distinct letters from `rwm`. */
export function isPermissions(text: string): boolean {
  return /^[rwm]{1,3}$/.test(text) && new Set(text).size === text.length;
}

/**
 * Combines what several devices give one container. Whatever they share is given once.
 *
 * @throws If two different host paths meet at one container path. The kubelet would keep the first
 * and start the pod without the second.
 */
export function mergeGrants(grants: readonly Grant[]): FullGrant {
  const nodes = new Map<string, Required<DeviceNode>>();
  const mounts = new Map<string, Required<Mount>>();
  for (const grant of grants) {
    for (const node of grant.nodes ?? []) {
      const { path, containerPath = path, permissions = "rw" } = typeof node === "string"
        ? { path: node }
        : node;
      if (!isPermissions(permissions)) {
        throw new TypeError(`Permissions ${quote(permissions)} are not letters from "rwm"`);
      }
      const earlier = occupant(nodes, containerPath, path)?.permissions ?? "";
      const letters = [...new Set(earlier + permissions)].join("");
      nodes.set(containerPath, { path, containerPath, permissions: letters });
    }
    for (const { path, containerPath = path, readOnly = false } of grant.mounts ?? []) {
      const earlier = occupant(mounts, containerPath, path)?.readOnly ?? false;
      mounts.set(containerPath, { path, containerPath, readOnly: readOnly || earlier });
    }
  }
  return {
    nodes: [...nodes.values()],
    mounts: [...mounts.values()],
    env: joinValues(grants.map((grant) => grant.env)),
    annotations: joinValues(grants.map((grant) => grant.annotations)),
    cdi: [...new Set(grants.flatMap((grant) => grant.cdi ?? []))],
  };
}

function occupant<T extends { path: string }>(
  taken: ReadonlyMap<string, T>,
  containerPath: string,
  path: string,
): T | undefined {
  const earlier = taken.get(containerPath);
  if (earlier === undefined || earlier.path === path) return earlier;
  throw new Error(
    `Both ${quote(earlier.path)} and ${quote(path)} would be at ${quote(containerPath)} in the ` +
      "container",
  );
}

/** Joins each key's distinct values with commas, in the order given. */
export function joinValues(records: readonly Grant["env"][]): Record<string, string> {
  const values = new Map<string, Set<string>>();
  for (const record of records) {
    for (const [key, value] of Object.entries(record ?? {})) {
      values.set(key, (values.get(key) ?? new Set<string>()).add(value));
    }
  }
  return Object.fromEntries([...values].map(([key, set]) => [key, [...set].join(",")]));
}
