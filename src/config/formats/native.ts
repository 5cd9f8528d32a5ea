import * as v from "valibot";
import { quote } from "../../core/errors.ts";
import { parseGlob } from "../../core/glob.ts";
import { resourceNameProblem } from "../../core/names.ts";
import type { PathSpec, ResourceSpec, Source } from "../../model/spec.ts";
import type { Config, Surroundings } from "../config.ts";
import { type Document, isMapping, type Mapping, type Value } from "../document.ts";
import {
  domain as domainSchema,
  fileSchema,
  type Resource,
  resourceSchema,
} from "./native_schema.ts";
import { nearest, shown } from "../problems.ts";

const KINDS = ["path", "bundle", "usb", "vfio", "mdev"] as const;

/** Keys that only some kinds take. */
const ONLY_FOR: Readonly<Record<string, readonly string[]>> = {
  containerPath: ["path", "usb"],
  identity: ["usb"],
  allowNoIommu: ["vfio"],
};

/** Nodes that cannot come to mean anything else, so that their pods can restart while nodeplug is down. */
const FIXED_NODES = new Set(
  "fuse cuse kvm mshv sev net/tun vhost-net vhost-vsock vsock uinput uhid ppp loop-control kmsg mem null zero full random urandom"
    .split(" ").map((name) => `/dev/${name}`),
);

const POLICY = { format: "nodeplug", ids: "name", guarded: true, ownVariable: true } as const;

/** Reads nodeplug's own format. What is wrong with it goes to the document's problems. */
export function readNative(document: Document, root: Value, around: Surroundings): Config {
  const message = "expected a mapping from names to resources; write {} for none";
  document.check(fileSchema(v.custom(isMapping, message)), root);
  const resources: ResourceSpec[] = [], skipped = [];
  if (!isMapping(root) || !isMapping(root.resources)) return { resources };
  const written = v.safeParse(domainSchema, root.domain);
  const domain = around.domain ?? (written.success ? written.output : undefined);
  const entries = root.resources;
  const names = new Set<string>();

  for (const key of document.keysOf(entries)) {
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
    if (isMapping(typed)) checkKeysAgree(document, typed, refuse);
    if (resource === undefined || !isMapping(typed)) continue;
    checkValuesAgree(document, typed, resource);
    const reason = resource.onNodes && whyNotHere(resource.onNodes, around.env.NODE_NAME);
    if (reason) skipped.push({ name, reason });
    else resources.push(toSpec(name, resource));
  }
  return { resources, skipped };
}

function checkKeysAgree(document: Document, typed: Mapping, refuse: (why: string) => void): void {
  const [kind, second] = KINDS.filter((kind) => kind in typed);
  if (kind === undefined) {
    const misspelt = Object.keys(typed).some((key) => nearest(key, KINDS));
    if (!misspelt) refuse(`A resource needs one of ${KINDS.join(", ")}`);
    return;
  }
  if (second) {
    return document.refuse([typed, second, "key"], `A resource has ${kind} or ${second}, not both`);
  }
  for (const [key, kinds] of Object.entries(ONLY_FOR)) {
    if (!(key in typed) || kinds.includes(kind)) continue;
    document.refuse([typed, key, "key"], `${key} is for ${kinds.join(" and ")}, not for ${kind}`);
  }
}

function checkValuesAgree(document: Document, typed: Mapping, resource: Resource): void {
  const refuse = (key: string, why: string) => document.refuse([typed, key], `${key}: ${why}`);
  const { containerPath, count = 1, mounts = [] } = resource;
  if (resource.usb && typeof containerPath === "string") {
    refuse(
      "containerPath",
      `a USB device has several nodes; write { tty: ${quote(containerPath)} }`,
    );
  }
  if (resource.path && typeof containerPath === "object") {
    refuse("containerPath", "expected one path, since only usb has kinds of node");
  }
  if ((resource.vfio || resource.mdev) && count > 1) {
    refuse("count", "an IOMMU group has one user at a time, so it cannot be shared");
  }
  for (const key of ["owner", "mode"] as const) {
    if (resource[key] === undefined || resource.cdi !== false) continue;
    refuse(key, 'it is delivered through CDI, so remove "cdi: false"');
  }
  if (new Set(mounts.map((mount) => mount.containerPath ?? mount.path)).size < mounts.length) {
    refuse("mounts", "two of them have one container path");
  }
}

function whyNotHere(globs: readonly string[], nodeName: string | undefined): string | undefined {
  if (!nodeName) return "it has onNodes, and NODE_NAME is not set";
  const name = nodeName.trim().toLowerCase();
  const steps = globs.flatMap(parseGlob);
  if (steps.some((step) => typeof step === "string" ? step === name : step(name))) return undefined;
  return `this node, ${quote(name)}, is not in onNodes (${globs.join(", ")})`;
}

function toSpec(name: string, resource: Resource): ResourceSpec {
  const { mounts = [], env = {}, sharing = "spread", cdi, owner, mode } = resource;
  const source = toSource(resource);
  const owned = owner !== undefined || mode !== undefined;
  const delivery = cdi ? "only" : cdi === undefined && (owned || resource.usb) ? "also" : undefined;
  const isFixed = "paths" in source &&
    source.paths.every(({ pattern }) => FIXED_NODES.has(pattern));
  return {
    name,
    policy: { ...POLICY, startCheck: delivery !== undefined || !isFixed },
    source,
    mounts: mounts.map(({ path, containerPath = path, readOnly = false }) => (
      { path, containerPath, readOnly }
    )),
    env,
    sharing,
    cdi: delivery,
    ownership: owned ? { ...owner, ...mode !== undefined && { mode } } : undefined,
  };
}

function toSource(resource: Resource): Source {
  const { count = 1, permissions = "rw", containerPath, usb, vfio, mdev, bundle } = resource;
  if (usb) {
    const containerPaths = typeof containerPath === "object" ? containerPath : {};
    const { identity } = resource;
    return { kind: "usb", selectors: usb, identity, containerPaths, permissions, count };
  }
  if (vfio) {
    const { allowNoIommu = false } = resource;
    return { kind: "vfio", selectors: vfio, identity: "address", allowNoIommu, permissions };
  }
  if (mdev) return { kind: "mdev", types: mdev.map(({ type }) => type), permissions };
  const paths = (bundle ?? resource.path ?? []).map(({ path, ...own }): PathSpec => ({
    pattern: path,
    containerPath: typeof containerPath === "string" ? containerPath : undefined,
    ...own,
    permissions: own.permissions ?? permissions,
  }));
  return { kind: bundle ? "bundle" : "path", paths, count };
}
