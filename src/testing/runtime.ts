// What a container runtime makes of a grant at one moment: it follows each link on the host, and
// applies each CDI spec. So this is what is really inside a container, where the kubelet knows only
// what the plugin said.

import type { FullGrant, Mount } from "../core/device.ts";
import { attempt, quote } from "../core/errors.ts";
import { type FileReader, isNode, type NodeEntry } from "../core/file_system.ts";
import { dirname, join, MAX_LINKS, normalize } from "../core/paths.ts";

/** Where generated CDI specs are. Those here take precedence over those in /etc/cdi. */
export const CDI_DIRECTORY = "/run/cdi";

/** The part of a CDI device's `containerEdits` that nodeplug writes. */
interface CdiEdits {
  readonly deviceNodes?: readonly {
    readonly path: string;
    readonly hostPath?: string;
    readonly type?: string;
    readonly major?: number;
    readonly minor?: number;
  }[];
  readonly env?: readonly string[];
  readonly mounts?: readonly {
    readonly hostPath: string;
    readonly containerPath: string;
    readonly options?: readonly string[];
  }[];
}

interface CdiSpec {
  readonly kind: string;
  readonly devices: readonly { readonly name: string; readonly containerEdits: CdiEdits }[];
}

/** The part of a grant that a runtime acts on. */
type RuntimeGrant = Pick<FullGrant, "nodes" | "mounts" | "env" | "cdi">;

/** All that a container has been given. */
export interface Contents {
  /** The host's device file behind each of the container's. */
  readonly devices: Readonly<Record<string, string>>;
  /** What the container's device files open, which is decided by their numbers alone. */
  readonly numbers: readonly Pick<NodeEntry, "type" | "major" | "minor">[];
  readonly env: Readonly<Record<string, string>>;
  readonly mounts: readonly Required<Mount>[];
}

/**
 * The edits of a CDI device. It is undefined for one that is missing, or defined twice in a
 * directory.
 */
export function cdiEdits(host: FileReader, name: string): CdiEdits | undefined {
  for (const directory of [CDI_DIRECTORY, "/etc/cdi"]) {
    const found = host.list(directory).filter((file) => file.endsWith(".json")).flatMap((file) =>
      // A spec that does not load spares the others.
      attempt(() => {
        const { kind, devices }: CdiSpec = JSON.parse(host.read(join(directory, file)) ?? "");
        return devices.filter((device) => `${kind}=${device.name}` === name);
      }) ?? []
    );
    if (found.length > 0) return found.length === 1 ? found[0]?.containerEdits : undefined;
  }
  return undefined;
}

/** A container's variables. Those of a CDI spec replace those of the response. */
export function variablesOf(
  host: FileReader,
  { env, cdi }: Pick<RuntimeGrant, "env" | "cdi">,
): Record<string, string> {
  const pairs = cdi.flatMap((name) => cdiEdits(host, name)?.env ?? []);
  return { ...env, ...Object.fromEntries(pairs.map((pair) => pair.split(/=(.*)/s, 2))) };
}

/**
 * Makes a container.
 *
 * @throws If a CDI name does not resolve, or a device file or a CDI spec's mount is missing on the
 * host.
 */
export function createContainer(host: FileReader, grant: RuntimeGrant): Contents {
  const edits = grant.cdi.map((name) => {
    const found = cdiEdits(host, name);
    if (found === undefined) throw new Error(`unresolvable CDI devices ${name}`);
    return found;
  });
  const mounts = edits.flatMap(({ mounts = [] }) => mounts).map((mount) => {
    const { hostPath: path, containerPath, options = [] } = mount;
    if (!followLink(host, path)) {
      throw new Error(`${quote(path)} cannot be mounted: it does not exist`);
    }
    return { path, containerPath, readOnly: options.includes("ro") };
  });
  const files = grant.nodes.flatMap(({ containerPath, path }) =>
    filesAt(host, containerPath, path)
  );
  for (const { path, hostPath = path, ...given } of edits.flatMap((one) => one.deviceNodes ?? [])) {
    const { major, minor = 0 } = given, type = given.type === "b" ? "block" : "char";
    // A spec that has a device's numbers is believed, whatever is at its path by now.
    if (major === undefined) files.push(...filesAt(host, path, hostPath));
    else files.push({ containerPath: path, hostPath, number: { type, major, minor } });
  }
  const byPath = [...new Map(files.map((file) => [file.containerPath, file])).values()];
  return {
    devices: Object.fromEntries(byPath.map((file) => [file.containerPath, file.hostPath])),
    numbers: byPath.map(({ number }) => number),
    env: variablesOf(host, grant),
    mounts: [...grant.mounts, ...mounts],
  };
}

/** One device file of a container. */
interface ContainerFile {
  readonly containerPath: string;
  readonly hostPath: string;
  readonly number: Contents["numbers"][number];
}

function filesAt(host: FileReader, containerPath: string, path: string): ContainerFile[] {
  const hostPath = followLink(host, path),
    entry = hostPath === undefined ? undefined : host.entry(hostPath);
  if (hostPath && isNode(entry)) return [{ containerPath, hostPath, number: entry }];
  if (!hostPath || entry?.type !== "dir") {
    throw new Error(`${quote(path)} is not a device file on the host`);
  }
  const mayBeDevice = (name: string): boolean => {
    const inner = host.entry(followLink(host, join(hostPath, name)) ?? join(hostPath, name));
    return isNode(inner) || inner?.type === "dir";
  };
  return host.list(hostPath).filter(mayBeDevice)
    .flatMap((name) => filesAt(host, join(containerPath, name), join(hostPath, name)));
}

/**
 * Where a path leads once any link at its end has been followed, or undefined if nothing is there.
 */
export function followLink(host: FileReader, path: string): string | undefined {
  for (let links = 0; links <= MAX_LINKS; links++) {
    const entry = host.entry(path);
    if (entry?.type !== "symlink") return entry && path;
    const { target } = entry;
    path = normalize(target.startsWith("/") ? target : join(dirname(path), target));
  }
  return undefined;
}
