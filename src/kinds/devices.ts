// The kind behind `devices`, where a program lists its own. Each is known by its ID alone, so the
// program answers for which device is which. nodeplug leads its pods to whatever device files the
// list gives it now.

import type { Device, DeviceNode } from "../core/device.ts";
import { memoize } from "../core/memo.ts";
import type { Host } from "../host/host.ts";
import type { DevicePath, Hardware } from "../model/hardware.ts";
import type { DevicesSource } from "../model/spec.ts";
import { atPath } from "./device_path.ts";
import { GONE, type Kind } from "./kind.ts";

const NO_LIST = "the program has not listed its devices yet";

type List = ReadonlyMap<string, Device>;

/** Each device of the program's list is one piece of exclusive hardware. */
export const devices: Kind<DevicesSource> = {
  scan(host, { list: key }) {
    const list = host.listed.get(key);
    if (!list) return { hardware: [], misses: [{ subject: key, reason: NO_LIST, unsure: true }] };
    return {
      hardware: [...list.values()].map((device) => hardwareOf(host, device, list)),
      misses: [],
    };
  },

  find(host, { list: key }, { name }) {
    const list = host.listed.get(key);
    const device = list?.get(name);
    if (list && device) {
      return { hardware: hardwareOf(host, device, list), keys: [], sure: true, selected: true };
    }
    return { problem: list ? GONE : NO_LIST, suspects: [], unsure: list === undefined };
  },
};

function hardwareOf(host: Host, device: Device, list: List): Hardware {
  const paths = nodesOf(device).map(
    ({ path, containerPath, permissions }, i): DevicePath => {
      const placed = { ...atPath(host, path, permissions), containerPath: containerPath ?? path };
      // To share a device file, a program lists it under several IDs. Any other is given through a
      // link.
      return sharedIn(list).has(path)
        ? { ...placed, shared: true }
        : { ...placed, role: `node${i}`, required: true };
    },
  );
  const missing = paths.find(({ nodes }) => nodes.length === 0);
  return {
    name: device.id,
    count: 1,
    paths: paths.filter(({ nodes }) => nodes.length > 0),
    problem: missing && `${missing.path} is missing, or is no device file`,
    numa: device.numa?.find((node) => node >= 0),
    traits: {},
  };
}

/** The host paths that more than one device of a list has. */
const sharedIn = memoize((list: List): ReadonlySet<string> => {
  const seen = new Set<string>();
  const shared = new Set<string>();
  for (const device of list.values()) {
    for (const path of new Set(nodesOf(device).map(({ path }) => path))) {
      if (seen.has(path)) shared.add(path);
      seen.add(path);
    }
  }
  return shared;
});

function nodesOf({ nodes = [] }: Device): DeviceNode[] {
  return nodes.map((node) => typeof node === "string" ? { path: node } : node);
}
