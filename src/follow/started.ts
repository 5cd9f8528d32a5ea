import * as v from "valibot";
import { attempt, quote } from "../core/errors.ts";
import { basename, normalize } from "../core/paths.ts";
import type { RunningContainer } from "../kube/container_runtime.ts";
import type { Node, Target } from "./kernel.ts";
import { accessOf, type Rule } from "./rules.ts";

/** What following needs of a container's OCI spec. The rest, with the pod's secrets, is not kept. */
export interface Started extends Target {
  /** The spec's own rules, without the runtime's defaults. */
  readonly rules: readonly Rule[];
  readonly nodes: readonly Node[];
  /** The container paths in each of nodeplug's variables, by the variable's name. */
  readonly named: ReadonlyMap<string, readonly string[]>;
}

const list = <T extends v.GenericSchema>(item: T) => v.nullish(v.array(item), []);
const number = v.pipe(v.number(), v.integer());

const infoSchema = v.object({
  pid: number,
  runtimeType: v.optional(v.string()),
  runtimeOptions: v.nullish(v.object({ binary_name: v.optional(v.string()) })),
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

const mountsSchema = v.array(v.object({ source: v.optional(v.string()) }));
const variableSchema = v.array(v.object({ paths: v.array(v.string()) }));

type Info = v.InferOutput<typeof infoSchema>;

/**
 * Reads the runtime's account of a container.
 *
 * @throws With the reason, if the container must be left alone. No message quotes the spec.
 */
export function readStarted(container: RunningContainer, text: string): Started {
  const info = attempt(() => v.parse(infoSchema, JSON.parse(text)));
  if (info === undefined) throw new Error("the runtime does not describe it as containerd does");
  const reason = whyLeftAlone(container, info);
  if (reason) throw new Error(reason);
  const { pid, runtimeSpec: { process: { env }, linux } } = info, { id } = container;
  const place = cgroupOf(linux.cgroupsPath);
  if (normalize(place.cgroup) !== place.cgroup || !basename(place.cgroup).includes(id)) {
    throw new Error("its cgroup is not one of its own");
  }
  const any = (number = -1): number | undefined => number < 0 ? undefined : number;
  return {
    id,
    pid,
    ...place,
    named: namedIn(env),
    rules: linux.resources.devices.filter(({ allow }) => allow).flatMap((rule) =>
      typesOf(rule.type).map((type) => (
        { type, major: any(rule.major), minor: any(rule.minor), access: accessOf(rule.access) }
      ))
    ),
    nodes: linux.devices.flatMap(({ path, type, fileMode, ...rest }) =>
      typesOf(type).map((type) => ({
        ...rest,
        path: normalize(path),
        type,
        mode: fileMode & 0o777,
      }))
    ),
  };
}

/** The host paths that are mounted in a container, even one that must be left alone. */
export function mountSources(text: string): string[] {
  const mounts = attempt(() => v.parse(mountsSchema, JSON.parse(text).runtimeSpec.mounts));
  return mounts?.flatMap(({ source }) => source ?? []) ?? [];
}

/** A new list of rules would drop whatever something else has added since the spec was written. */
function whyLeftAlone({ pod, container }: RunningContainer, info: Info): string | undefined {
  const { runtimeType = "io.containerd.runc.v2", runtimeOptions, runtimeSpec } = info;
  const { linux, hooks, mounts } = runtimeSpec, [first, ...rules] = linux.resources.devices;
  const isAll = ({ type, major = -1, minor = -1 }: typeof rules[number]): boolean =>
    typesOf(type).length === 2 && major < 0 && minor < 0;
  const runtime = runtimeType.startsWith("io.containerd.runc.")
    ? basename(runtimeOptions?.binary_name || "runc")
    : runtimeType;
  if (!/^(runc|crun)$/.test(runtime)) return `it runs under ${quote(runtime)}, not runc or crun`;
  if (pod.startsWith("virt-launcher-") && container === "compute") {
    return "it is a virtual machine, whose devices KubeVirt manages";
  }
  if (!first || linux.resources.devices.some((rule) => rule.allow && isAll(rule))) {
    return "it is privileged";
  }
  if (first.allow || !isAll(first) || rules.some(({ allow }) => !allow)) {
    return "its device rules are not a plain list of what is allowed";
  }
  if (linux.namespaces.some(({ type }) => type === "user")) return "it has a user namespace";
  if (hooks?.prestart.length || hooks?.createRuntime.length) {
    return "it has an OCI hook, which may have given it other devices";
  }
  const dev = mounts.findLast(({ destination }) => normalize(destination) === "/dev");
  return dev?.type === "tmpfs" ? undefined : "its /dev is a volume";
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

/** A pod may set such a variable too, beside the true one. Every copy counts, so it hides nothing. */
function namedIn(env: readonly string[]): Map<string, string[]> {
  const named = new Map<string, string[]>();
  for (const pair of env) {
    const [, name, json = ""] = /^(NODEPLUG_\w+)=(.*)$/s.exec(pair) ?? [];
    const devices = name && attempt(() => v.parse(variableSchema, JSON.parse(json)));
    if (devices) named.set(name, [...named.get(name) ?? [], ...devices.flatMap((d) => d.paths)]);
  }
  return named;
}
