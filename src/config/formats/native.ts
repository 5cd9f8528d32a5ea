import * as v from "valibot";
import { quote } from "../../core/errors.ts";
import { parseGlob } from "../../core/glob.ts";
import { resourceNameProblem } from "../../core/names.ts";
import type { PathSpec, ResourceSpec, Source } from "../../model/spec.ts";
import type { Config, Surroundings } from "../config.ts";
import { type Document, isMapping, type Mapping, type Value } from "../document.ts";
import { shown } from "../problems.ts";
import { checkKeys, checkValues, type KindName, LINKED, vfioWays } from "./native_checks.ts";
import {
  domain as domainSchema,
  driver as driverSchema,
  EXCLUSIONS,
  fileSchema,
  parseNodeEntry,
  type Resource,
  resourceSchema,
} from "./native_schema.ts";
import { warnOfSlips } from "./native_warnings.ts";

/** Nodes that cannot come to mean anything else, so that their pods can restart while nodeplug is down. */
const FIXED_NODES = new Set(
  "fuse cuse kvm mshv sev net/tun vhost-net vhost-vsock vsock uinput uhid ppp loop-control kmsg mem null zero full random urandom"
    .split(" ").map((name) => `/dev/${name}`),
);

/** The DRA driver's name, whatever the domain, so that a claim can be pasted from a recipe. */
const DEFAULT_DRIVER = "nodeplug.local";
/** The most that an attribute of a ResourceSlice's device can hold. */
const MAX_DRA_NAME = 64;

const POLICY = { format: "nodeplug", ids: "name", guarded: true, ownVariable: true } as const;

/** Reads nodeplug's own format. What is wrong with it goes to the document's problems. */
export function readNative(document: Document, root: Value, around: Surroundings): Config {
  const message = "expected a mapping from names to resources; write {} for none";
  document.check(fileSchema(v.custom(isMapping, message)), root);
  const resources: ResourceSpec[] = [], skipped = [];
  if (!isMapping(root) || !isMapping(root.resources)) return { resources };
  const written = v.safeParse(domainSchema, root.domain);
  const domain = around.domain ?? (written.success ? written.output : undefined);
  const named = v.safeParse(driverSchema, root.driver);
  const driver = named.success ? named.output : DEFAULT_DRIVER;
  const entries = root.resources;
  const names = new Set<string>(), onNodes = new Map<string, readonly string[]>();

  // A program's resources come first, so that one which a file adds cannot take their devices.
  for (
    const key of new Set([...around.program?.resources.keys() ?? [], ...document.keysOf(entries)])
  ) {
    const { hooks, hasDevices = false } = around.program?.resources.get(key) ?? {};
    const name = key.includes("/") ? key : `${domain ?? "example.com"}/${key}`;
    const refuse = (message: string) => document.refuse([entries, key, "key"], message);
    const problem = resourceNameProblem(name);
    if (problem) refuse(`Cannot name a resource ${shown(key)}: ${problem}`);
    else if (name !== key && domain === undefined && root.domain === undefined) {
      refuse(`${quote(key)} has no domain; add "domain: example.com" at the top, or --domain`);
    } else if (names.has(name)) refuse(`The resource ${name} is given twice`);
    names.add(name);

    const typed = entries[key];
    const resource = document.check(resourceSchema, typed, [entries, key]);
    if (!isMapping(typed)) continue;
    const kind = checkKeys(document, typed, { place: [entries, key, "key"], hasDevices });
    const exclude = kind && readExclude(document, typed, kind);
    if (resource === undefined || kind === undefined) continue;
    checkValues(document, typed, { kind, resource });
    if (resource.dra && name.length > MAX_DRA_NAME) {
      refuse(`With dra, a resource's full name can have at most ${MAX_DRA_NAME} characters`);
    }
    const source = kind === "devices"
      ? { kind, list: key }
      : { ...toSource(kind, resource), exclude } as Source;
    warnOfSlips(document, typed, { name, source });
    if (resource.onNodes) onNodes.set(name, resource.onNodes);
    const reason = resource.onNodes && !around.anyNode &&
      whyNotHere(resource.onNodes, around.env.NODE_NAME);
    if (reason) skipped.push({ name, reason });
    else resources.push(toSpec(resource, { name, source, driver, hooks }, around));
  }
  return { resources, skipped, onNodes, hasCdi: around.onCriO };
}

/** `exclude` is written in the terms of the resource's kind. */
function readExclude(document: Document, typed: Mapping, kind: KindName): unknown {
  const { exclude } = typed, isEmpty = Array.isArray(exclude) && exclude.length === 0;
  if (exclude === undefined || isEmpty || kind === "bundle" || kind === "devices") return undefined;
  return document.check(EXCLUSIONS[kind], exclude, [typed, "exclude"]);
}

function whyNotHere(globs: readonly string[], nodeName: string | undefined): string | undefined {
  if (!nodeName) return "it has onNodes, and NODE_NAME is not set";
  const name = nodeName.trim().toLowerCase();
  const steps = globs.flatMap(parseGlob);
  if (steps.some((step) => typeof step === "string" ? step === name : step(name))) return undefined;
  return `this node, ${quote(name)}, is not in onNodes (${globs.join(", ")})`;
}

function toSpec(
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

function toSource(kind: Exclude<KindName, "devices">, resource: Resource): Source {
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
