// Reads what a container started with from its OCI spec, which the runtime gives in a verbose
// ContainerStatus, and decides how far it can be followed:
//
// - Wholly, as most can.
// - Its cgroup only, if no device file can be made in its /dev.
// - Only by taking devices away, if something else may have given it devices that its spec does not
//   show. A new list of rules would drop those. It can use its own device again if that comes back
//   with the same numbers.
// - Not at all, if it is privileged and so may open every device anyway, or if its spec is not
//   understood.

import * as v from "valibot";
import { attempt, quote } from "../core/errors.ts";
import { basename, normalize } from "../core/paths.ts";
import type { RunningContainer } from "../kube/container_runtime.ts";
import type { Node, Target } from "./kernel.ts";
import { byPlace } from "./parts.ts";
import { accessOf, type Rule } from "./rules.ts";

/**
 * What following needs of a container's OCI spec. The rest, with the pod's secrets, is not kept.
 */
export interface Started extends Target {
  /** The spec's own rules, without the runtime's defaults. */
  readonly rules: readonly Rule[];
  readonly nodes: readonly Node[];
  /**
   * The paths of its device files that each of nodeplug's environment variables lists, by the
   * variable's name.
   */
  readonly named: ReadonlyMap<string, readonly string[]>;
  /** The container paths in the Allocate response of each of its resources, whatever the plugin. */
  readonly pathsByResource: ReadonlyMap<string, readonly string[]>;
  /** Whether it is on the host's network, where it hears the host's own udevd. */
  readonly isOnHostNetwork: boolean;
  readonly obstacle: Obstacle | undefined;
}

/**
 * What keeps a container from being wholly followed. Either way it loses a device that has left.
 */
interface Obstacle {
  readonly reason: string;
  /**
   * With "rules" its cgroup follows, but no device file can be made in it. With "revoking"
   * something else may have given it devices, which a new list would drop, so nodeplug only takes
   * its own away.
   */
  readonly allows: "rules" | "revoking";
}

/** What is known of a container besides the runtime's account of it. */
interface Surroundings extends Pick<Started, "pathsByResource"> {
  /** Such as "runc", or undefined if it cannot be told. */
  readonly ociRuntime: string | undefined;
  /** The names of the variables that nodeplug has set for it. */
  readonly variables: ReadonlySet<string>;
}

const list = <T extends v.GenericSchema>(item: T) => v.nullish(v.array(item), []);
const number = v.pipe(v.number(), v.integer());

const infoSchema = v.object({
  pid: number,
  runtimeSpec: v.object({
    process: v.object({ env: list(v.string()) }),
    mounts: list(v.object({ destination: v.string(), type: v.optional(v.string()) })),
    hooks: v.nullish(v.object({ prestart: list(v.unknown()), createRuntime: list(v.unknown()) })),
    linux: v.object({
      cgroupsPath: v.string(),
      namespaces: list(v.object({ type: v.string() })),
      resources: v.object({
        devices: list(v.object({
          allow: v.boolean(),
          type: v.optional(v.string()),
          major: v.optional(number),
          minor: v.optional(number),
          access: v.optional(v.string(), ""),
        })),
      }),
      devices: list(v.object({
        path: v.string(),
        type: v.string(),
        major: number,
        minor: number,
        fileMode: v.optional(number, 0o666),
        uid: v.optional(number, 0),
        gid: v.optional(number, 0),
      })),
    }),
  }),
});

const mountsSchema = v.object({
  runtimeSpec: v.object({ mounts: list(v.object({ source: v.optional(v.string()) })) }),
});
const variableSchema = v.array(v.object({ paths: v.array(v.string()) }));

type Spec = v.InferOutput<typeof infoSchema>["runtimeSpec"];
type SpecRule = Spec["linux"]["resources"]["devices"][number];

/**
 * Reads the runtime's account of a container.
 *
 * @throws With the reason, if the container must be left alone. No message quotes the spec.
 */
export function readStarted(
  container: RunningContainer,
  account: unknown,
  { ociRuntime, variables, pathsByResource }: Surroundings,
): Started {
  const info = attempt(() => v.parse(infoSchema, account));
  if (info === undefined) throw new Error("the runtime does not describe it as containerd does");
  const { pid, runtimeSpec } = info, { process: { env }, linux } = runtimeSpec, { id } = container;
  const { devices: rules } = linux.resources;
  if (rules.length === 0 || rules.some((rule) => rule.allow && isForAll(rule))) {
    throw new Error("it is privileged");
  }
  const place = cgroupOf(linux.cgroupsPath);
  if (normalize(place.cgroup) !== place.cgroup || !basename(place.cgroup).includes(id)) {
    throw new Error("its cgroup is not one of its own");
  }
  const any = (number = -1): number | undefined => number < 0 ? undefined : number;
  const nodes = linux.devices.flatMap(({ path, type, fileMode, ...rest }) =>
    typesOf(type).map((type) => ({ ...rest, path: normalize(path), type, mode: fileMode & 0o777 }))
  );
  return {
    id,
    pid,
    ...place,
    rules: rules.filter(({ allow }) => allow).flatMap((rule) =>
      typesOf(rule.type).map((type) => (
        { type, major: any(rule.major), minor: any(rule.minor), access: accessOf(rule.access) }
      ))
    ),
    nodes,
    named: namedIn(env, { variables, nodes }),
    pathsByResource,
    isOnHostNetwork: !linux.namespaces.some(({ type }) => type === "network"),
    obstacle: obstacleIn(runtimeSpec, { ...container, ociRuntime }),
  };
}

/** The host paths that are mounted in a container, even one that must be left alone. */
export function mountSources(account: unknown): string[] {
  const mounts = attempt(() => v.parse(mountsSchema, account).runtimeSpec.mounts);
  return mounts?.flatMap(({ source }) => source ?? []) ?? [];
}

function obstacleIn(
  { linux, hooks, mounts }: Spec,
  { pod, container, ociRuntime }: RunningContainer & Pick<Surroundings, "ociRuntime">,
): Obstacle | undefined {
  const onlyRevoking = (reason: string): Obstacle => ({ reason, allows: "revoking" });
  if (ociRuntime === undefined) {
    return onlyRevoking("the runtime does not say whether it runs under runc or crun");
  }
  if (ociRuntime !== "runc" && ociRuntime !== "crun") {
    return onlyRevoking(`it runs under ${quote(ociRuntime)}, not runc or crun`);
  }
  if (pod.startsWith("virt-launcher-") && container === "compute") {
    return onlyRevoking("it is a virtual machine, whose devices KubeVirt manages");
  }
  const [first, ...rest] = linux.resources.devices;
  if (!first || first.allow || !isForAll(first) || rest.some(({ allow }) => !allow)) {
    return onlyRevoking("its device rules are not a plain list of what is allowed");
  }
  if (hooks?.prestart.length || hooks?.createRuntime.length) {
    return onlyRevoking("it has an OCI hook, which may have given it other devices");
  }

  if (linux.namespaces.some(({ type }) => type === "user")) {
    return { reason: "it has a user namespace", allows: "rules" };
  }
  const dev = mounts.findLast(({ destination }) => normalize(destination) === "/dev");
  return dev?.type === "tmpfs" ? undefined : { reason: "its /dev is a volume", allows: "rules" };
}

function isForAll({ type, major = -1, minor = -1 }: SpecRule): boolean {
  return typesOf(type).length === 2 && major < 0 && minor < 0;
}

/** With systemd, "a-b.slice:prefix:id" stands for /a.slice/a-b.slice/prefix-id.scope. */
function cgroupOf(cgroupsPath: string): Pick<Target, "cgroup" | "unit"> {
  const [, slice, prefix, id] = /^([^/:]+)\.slice:([^/:]+):([^/:]+)$/.exec(cgroupsPath) ?? [];
  if (slice === undefined) return { cgroup: cgroupsPath, unit: undefined };
  const unit = `${prefix}-${id}.scope`, words = slice.split("-");
  const slices = words.map((_, i) => `${words.slice(0, i + 1).join("-")}.slice`);
  return { cgroup: `/${slices.join("/")}/${unit}`, unit };
}

function typesOf(letter = "a"): Rule["type"][] {
  if (letter === "a" || letter === "") return ["char", "block"];
  return letter === "b" ? ["block"] : letter === "c" || letter === "u" ? ["char"] : [];
}

/**
 * The paths that each of nodeplug's environment variables lists. A pod may set a variable of the
 * same name, beside the true one. Every copy counts, so it can hide nothing that way. Only the
 * paths that have a device file are kept, so that a pod cannot make nodeplug remember megabytes.
 */
function namedIn(
  env: readonly string[],
  { variables, nodes }: { variables: ReadonlySet<string>; nodes: readonly Node[] },
): Map<string, string[]> {
  const named = new Map<string, string[]>(), places = byPlace(nodes);
  for (const name of variables) {
    const copies = env.filter((pair) => pair.startsWith(`${name}=`)).flatMap((pair) => {
      const value = attempt(() => JSON.parse(pair.slice(name.length + 1)));
      return v.is(variableSchema, value) ? [value] : [];
    });
    const paths = copies.flat().flatMap(({ paths }) => paths);
    const withNodes = new Set(paths.filter((path) => places.get(path).length > 0));
    if (copies.length > 0) named.set(name, [...withNodes]);
  }
  return named;
}
