// Describes a made-up host and a config for it as plain data, which host.ts can write to disk. The
// machines here are the simple ones. Those with USB, VFIO, GPUs or disks have files of their own.
import type { Entry } from "./host.ts";
import { card, cardAt, device, virtual } from "./sysfs.ts";

/** A major number that is kept for local use, so that no driver has it. */
const UNUSED_MAJOR = 60;

/** One entry of a config, and how many IDs it should list. */
export interface Resource {
  readonly name: string;
  readonly config: {
    readonly path?: string | readonly string[];
    readonly count?: number;
    [key: string]: unknown;
  };
  readonly ids: number;
}

/** A host and a config for it. */
export interface Machine {
  /** Controllers, hubs and whatever else no resource offers. */
  readonly fixed: readonly Entry[];
  /** The last is the one to hot-plug. It must be one ID of the last resource. */
  readonly devices: readonly (readonly Entry[])[];
  readonly resources: readonly Resource[];
}

export function times<T>(length: number, make: (index: number) => T): T[] {
  return Array.from({ length }, (_, index) => make(index));
}

/** One resource that offers `count` devices, or a resource for each of them. */
export function offering(
  count: number,
  config: Resource["config"] | ((index: number) => Resource["config"]),
): Resource[] {
  return typeof config === "function"
    ? times(count, (i) => ({ name: `r${i}`, config: config(i), ids: 1 }))
    : [{ name: "r0", config, ids: count }];
}

/** Resources that are each a glob, either of /dev itself or of a directory of their own. */
export function paths(
  shape: { devices: number; resources: number; directories?: boolean },
): Machine {
  const each = shape.devices / shape.resources;
  const stem = (r: number): string => `r${r}${shape.directories ? "/" : ""}d`;
  return {
    fixed: [],
    devices: times(
      shape.devices,
      (i) => virtual("bench", [`${stem(Math.floor(i / each))}${i % each}`, UNUSED_MAJOR, i]),
    ),
    resources: times(shape.resources, (r) => ({
      name: `r${r}`,
      config: { path: `/dev/${stem(r)}*` },
      ids: each,
    })),
  };
}

/** The machine with one resource of links, as udev makes them to a file of each device. */
export function byLinks({ fixed, devices }: Machine, isLinked: (path: string) => boolean): Machine {
  const directory = "/dev/bench/by-id";
  return {
    fixed,
    devices: devices.map((entries, i) => {
      const target = entries.find((entry) => "major" in entry && isLinked(entry.path))?.path ?? "";
      return [...entries, { path: `${directory}/device-${i}`, target }];
    }),
    resources: offering(devices.length, { path: `${directory}/*` }),
  };
}

/** The machine with more keys in each of its resources. */
export function configured(machine: Machine, keys: object): Machine {
  const resources = machine.resources.map((one) => (
    { ...one, config: { ...one.config, ...keys } }
  ));
  return { ...machine, resources };
}

/** One resource that names each of its paths. */
export function listedPaths(devices: number): Machine {
  const path = times(devices, (i) => `/dev/r0d${i}`);
  return { ...paths({ devices, resources: 1 }), resources: offering(devices, { path }) };
}

/** The channels of one card, each with one device file. Only their ranks tell them apart. */
export function channels(count: number): Machine {
  const channel = (i: number): Entry[] =>
    device(`${cardAt(0)}/bench/channel${i}`, {
      subsystem: "class/bench",
      node: [`channel${i}`, UNUSED_MAJOR, i],
    });
  return {
    fixed: card(0, "1b36:0005:ff0000", "bench"),
    devices: times(count, channel),
    resources: offering(count, { sysfs: { subsystem: "bench" } }),
  };
}

/** The resource that offers /dev/fuse to `count` containers. */
export function shared(count: number): Resource {
  return { name: "shared", config: { path: "/dev/fuse", count }, ids: count };
}

/** Adds /dev/fuse and its resource. */
export function withShared(machine: Machine, count: number): Machine {
  return {
    ...machine,
    fixed: [...machine.fixed, ...virtual("misc", ["fuse", 10, 229])],
    resources: [shared(count), ...machine.resources],
  };
}
