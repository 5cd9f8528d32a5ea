// Turns a resource in nodeplug's own format, once it has been checked, into the spec that the
// daemon serves. The defaults are applied here, and so is the choice of how its devices reach a
// container: as device files, through a CDI spec, or both ways at once.

import type { PathSpec, ResourceSpec, Source } from "../../model/spec.ts";
import type { Surroundings } from "../config.ts";
import { type KindName, LINKED, vfioWays } from "./native_checks.ts";
import { parseNodeEntry, type Resource } from "./native_schema.ts";

/**
 * Device files that can never lead to other hardware. A resource that has only these needs no check
 * before a container starts, so its pods can restart while nodeplug is down.
 */
const FIXED_NODES = new Set(
  "fuse cuse kvm mshv sev net/tun vhost-net vhost-vsock vsock uinput uhid ppp loop-control kmsg mem null zero full random urandom"
    .split(" ").map((name) => `/dev/${name}`),
);

const POLICY = { format: "nodeplug", ids: "name", guarded: true, ownVariable: true } as const;

/** The spec of a resource whose source has been made. */
export function toSpec(
  resource: Resource,
  { name, source, driver, hooks }: Pick<ResourceSpec, "name" | "source" | "hooks"> & {
    driver: string;
  },
  { onCriO = false }: Surroundings,
): ResourceSpec {
  const { mounts = [], env = {}, sharing = "spread", dra, owner, mode } = resource;
  // Given device files, CRI-O skips one that is missing, opens the others to every user of the
  // container, and refuses a privileged pod that has a link. It does none of that with a CDI spec.
  const cdi = dra || (resource.cdi ?? (onCriO || undefined));
  const owned = owner !== undefined || mode !== undefined;
  const isLinked = LINKED.some((kind) => kind === source.kind);
  const udev = resource.udev || undefined;
  const gainsByCdi = owned || isLinked || udev;
  const delivery = cdi ? "only" : cdi === undefined && gainsByCdi ? "also" : undefined;
  const shared = toPaths(resource.with ?? [], { permissions: resource.permissions });
  const isFixed = "paths" in source &&
    [...source.paths, ...shared].every(({ pattern }) => FIXED_NODES.has(pattern));
  const asksForCdi = dra === true || resource.cdi === true || owned;
  return {
    name,
    policy: {
      ...POLICY,
      ...source.kind === "devices" && { ids: "given" },
      startCheck: asksForCdi || udev || hooks !== undefined || !isFixed,
    },
    source,
    with: shared.length > 0 ? shared : undefined,
    mounts: mounts.map(({ path, containerPath = path, readOnly = false }) => (
      { path, containerPath, readOnly }
    )),
    env,
    sharing,
    cdi: delivery,
    ownership: owned ? { ...owner, ...mode !== undefined && { mode } } : undefined,
    follow: resource.follow || undefined,
    udev,
    dra: dra ? driver : undefined,
    fixed: (cdi && isFixed) || undefined,
    keepsPaths: (cdi && !dra && !resource.cdi && isLinked) || undefined,
    evictAfterMs: resource.evictAfter,
    hooks,
  };
}

/** What a resource selects, apart from its `exclude`. */
export function toSource(kind: Exclude<KindName, "devices">, resource: Resource): Source {
  const { count = 1, permissions = "rw", containerPath, nodes, identity } = resource;
  const placed = Object.entries(typeof containerPath === "object" ? containerPath : {});
  const containerPaths = Object.fromEntries(placed.map(([key, at]) => [parseNodeEntry(key), at]));
  const choice = { nodes, containerPaths, permissions, count };
  const ways = { nodes: nodes && vfioWays(nodes), permissions };
  switch (kind) {
    case "usb":
    case "hub":
      return { kind, selectors: resource[kind] ?? [], identity, ...choice };
    case "pci":
      return { kind, selectors: resource.pci ?? [], ...choice };
    case "sysfs":
      return { kind, selectors: resource.sysfs ?? [], ...choice };
    case "vfio": {
      const { vfio: selectors = [], allowNoIommu = false } = resource;
      return { kind, selectors, identity: "address", allowNoIommu, ...ways };
    }
    case "mdev":
      return { kind, selectors: resource.mdev ?? [], ...ways };
    default:
      return { kind, paths: toPaths(resource[kind] ?? [], resource), count, numa: true };
  }
}

function toPaths(
  entries: NonNullable<Resource["bundle"]>,
  { containerPath, permissions = "rw" }: Pick<Resource, "containerPath" | "permissions">,
): PathSpec[] {
  return entries.map(({ path, ...own }) => ({
    pattern: path,
    containerPath: typeof containerPath === "string" ? containerPath : undefined,
    ...own,
    permissions: own.permissions ?? permissions,
  }));
}
