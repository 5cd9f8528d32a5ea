// Checks and merges grants. A grant is what a container is given for a device: device files,
// mounts, environment variables, annotations and CDI names.

import type { DeviceNode, FullGrant, Grant, GrantValue, Mount } from "./device.ts";
import { quote } from "./errors.ts";

const ABSOLUTE = /^\/[^\0]*$/;
/** A class of one letter is valid CDI, but makes containerd 1.7 panic. */
const CDI_NAME =
  /^[A-Za-z]([\w.-]*[A-Za-z\d])?\/[A-Za-z][\w.-]*[A-Za-z\d]=[A-Za-z\d]([\w.:-]*[A-Za-z\d])?$/;

/** Whether `text` is one to three distinct letters from `rwm`. */
export function isPermissions(text: string): boolean {
  return /^(?!.*(.).*\1)[rwm]{1,3}$/.test(text);
}

/** Says why no container runtime could deliver a grant, or returns undefined if one could. */
export function grantProblem(grant: Grant): string | undefined {
  const { nodes = [], mounts = [], env = {}, cdi = [] } = grant;
  const longhand = nodes.map((node): DeviceNode =>
    typeof node === "string" ? { path: node } : node
  );
  for (const [what, places] of [["device file", longhand], ["mount", mounts]] as const) {
    for (const { path, containerPath = path } of places) {
      if (!ABSOLUTE.test(path)) return `the ${what} ${quote(String(path))} is not an absolute path`;
      if (ABSOLUTE.test(containerPath)) continue;
      return `the ${what}'s container path ${quote(String(containerPath))} is not absolute`;
    }
  }
  for (const { path, permissions = "rw" } of longhand) {
    if (isPermissions(permissions)) continue;
    return `the permissions ${quote(permissions)} of ${quote(path)} are not letters from "rwm"`;
  }
  for (const [name, value] of Object.entries(env)) {
    if (!/^[^=\0]+$/.test(name)) return `${quote(name)} cannot be a variable's name`;
    if (partsOf(value).some((part) => part.includes("\0"))) return `the variable ${name} has a NUL`;
  }
  const malformed = cdi.find((name) => !CDI_NAME.test(name));
  if (malformed === undefined) return undefined;
  return `the CDI name ${
    quote(String(malformed))
  } does not have the form "vendor/class=device", with a class of two characters or more`;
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

/**
 * Joins each key's values with commas, in the order given. Repeated text is kept once, a list keeps
 * its repeats, and `{ replace }` drops what came before it.
 */
export function joinValues(records: readonly Grant["env"][]): Record<string, string> {
  const values = new Map<string, string[]>();
  for (const record of records) {
    for (const [key, value] of Object.entries(record ?? {})) {
      const before = values.get(key) ?? [], parts = partsOf(value);
      const isKnown = typeof value !== "object" && before.includes(String(value));
      values.set(key, isReplacement(value) ? parts : isKnown ? before : before.concat(parts));
    }
  }
  return Object.fromEntries([...values].map(([key, parts]) => [key, parts.join(",")]));
}

function isReplacement(value: GrantValue): value is { readonly replace: string } {
  return typeof value === "object" && value !== null && "replace" in value;
}

function partsOf(value: GrantValue): string[] {
  return [isReplacement(value) ? value.replace : value ?? ""].flat().map(String);
}

/** A grant under the field names of the protocol's ContainerAllocateResponse. */
export function allocateResponseOf({ nodes, mounts, env, annotations, cdi }: FullGrant) {
  return {
    devices: nodes.map(({ path, ...rest }) => ({ hostPath: path, ...rest })),
    mounts: mounts.map(({ path, ...rest }) => ({ hostPath: path, ...rest })),
    envs: env,
    annotations,
    cdiDevices: cdi.map((name) => ({ name })),
  };
}
