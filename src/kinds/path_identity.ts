import { quote } from "../core/errors.ts";
import { type HostNode, nodeNumber } from "../core/host_node.ts";
import { dirname } from "../core/paths.ts";
import { nodesAt } from "../host/glob.ts";
import type { Host } from "../host/host.ts";
import { identityOf } from "../host/identity.ts";
import { devicesIn, groupAt } from "../host/iommu.ts";
import { PCI_ADDRESS, pciFunctionAbove, usbDeviceAbove } from "../host/names.ts";
import type { Finding, Granted } from "../model/finding.ts";
import type { DevicePath, Hardware, Keys } from "../model/hardware.ts";
import { GONE } from "./kind.ts";
import { functionSuspects } from "./pci_rules.ts";
import { usbKeys, usbSuspects } from "./usb_identity.ts";

/** What a kind that goes by paths has at the granted paths now. */
export interface AtPaths {
  /** Undefined if it is absent or incomplete. */
  readonly hardware: Hardware | undefined;
  /** The granted paths. */
  readonly wanted: readonly string[];
  readonly selected: boolean;
}

/**
 * Judges hardware that is known by its paths. A link or a directory stands for whatever it leads to.
 * A path that the kernel named stands for itself, unless sysfs shows other hardware there.
 */
export function findByPaths(
  host: Host,
  granted: Granted,
  { hardware, wanted, selected }: AtPaths,
): Finding {
  const recorded = wanted.map((path) =>
    granted.keys.find((keys) => keys.path === path) ?? { path }
  );
  let problem = hardware ? undefined : GONE, sure = true, unsure = false;
  const keys = recorded.map((before): Keys => {
    const at = hardware?.paths.find(({ path }) => path === before.path), [node] = at?.nodes ?? [];
    if (at === undefined || node === undefined) return before;
    const { unknown, ...now } = at.target === node.path ? keysOf(host, node) : { unknown: "" };
    if (granted.nodes.some(({ path, entry }) => path === node.path && same(entry, node.entry))) {
      return { ...before, ...now };
    }
    if (unknown && before.serial !== undefined) {
      problem ??= `the serial of what is at ${at.path} cannot be read: ${unknown}`;
      unsure = true;
    } else if (isKernelNamed(at)) problem ??= replacement(at.path, before, now);
    sure &&= isSame(before, now);
    return { path: before.path, ...now };
  });
  if (hardware && !problem) return { hardware, keys, sure, selected };
  const suspected = recorded.flatMap((keys) => suspects(host, keys));
  return { problem: problem ?? GONE, unsure, suspects: suspected };
}

function same(a: HostNode["entry"], b: HostNode["entry"]): boolean {
  return a.stamp === b.stamp;
}

function isKernelNamed({ path, nodes }: DevicePath): boolean {
  return path === nodes[0]?.path;
}

/** Says how the hardware at `path` differs from what was granted, if sysfs shows that it does. */
function replacement(path: string, before: Keys, now: Keys): string | undefined {
  const advice =
    "Delete the pod, and select the device by a link or a selector that outlives its " +
    "number";
  if ((before.port && now.family) || (before.family && now.port)) {
    return `${path} is other hardware now: it is ${now.port ? "on" : "not on"} USB. ${advice}`;
  }
  // A USB device that lacks a serial is known to lack one. Other keys may just not be shown.
  const tells = (key: keyof Keys): boolean =>
    key === "serial" && before.port && now.port
      ? !!(before[key] ?? now[key])
      : !!(before[key] && now[key]);
  const telling = (["serial", "wwid", "model"] as const).filter(tells);
  const key = (telling.length > 0 ? telling : ["address" as const].filter(tells))
    .find((key) => before[key] !== now[key]);
  const shown = (value: string | undefined): string => value === undefined ? "none" : quote(value);
  return key &&
    `${path} is other hardware now: its ${key} is ${shown(now[key])}, not ${shown(before[key])}. ` +
      advice;
}

function isSame(before: Keys, now: Keys): boolean {
  const key = (["wwid", "serial", "port", "address"] as const).find((key) => before[key]);
  return key !== undefined && before[key] === now[key] && before.model === now.model;
}

/** What sysfs tells of the hardware behind a node. `unknown` says why it lacks a USB serial. */
function keysOf(host: Host, { path, entry }: HostNode): Keys & { unknown?: string | undefined } {
  const { sys, usb } = host, group = groupAt(path), directory = sys.deviceOf(entry);
  if (group !== undefined) return { address: devicesIn(host, group)[0] };
  if (directory === undefined) return {};
  const usbName = usbDeviceAbove(directory), { wwid, serial, model } = identityOf(sys, directory);
  if (usbName === undefined) {
    const family = entry.type === "block" ? "block" : `char/${entry.major}`;
    return { family, wwid, serial, model, address: pciFunctionAbove(directory) };
  }
  const device = usb.answered(usbName);
  const unknown = device ? device.strings?.unknown : "it has not answered";
  return { ...device && usbKeys(device), family: undefined, wwid, unknown };
}

/** The numbers of the nodes that are at a missing device's path, or share another of its keys. */
function suspects(host: Host, keys: Keys): number[] {
  const { path = "", family, port, address = "" } = keys, found = host.tree.resolve(path);
  const atPath = found ? nodesAt(host.tree, found).map(({ entry }) => nodeNumber(entry)) : [];
  if (port !== undefined) return [...atPath, ...usbSuspects(host, keys)];
  // A VFIO group's function may have gone back to a host driver.
  if (family === undefined && PCI_ADDRESS.test(address)) {
    return [...atPath, ...functionSuspects(host, host.pci.get(address))];
  }
  const key = (["wwid", "serial", "address"] as const).find((key) => keys[key]);
  if (family === undefined || key === undefined) return atPath;
  const [type, major] = family.split("/") as ["block" | "char", string?];
  // A renumbered device comes back beside its old node, which is how to hear of it.
  const beside = host.tree.resolve(dirname(path).replace(/\/(disk\/)?by-[^/]*$/, ""));
  if (beside) host.tree.directory(beside.path).children(() => true, 1);
  const alike = host.sys.list(`/sys/dev/${type}`).flatMap((name) => {
    const [first = "", second = ""] = name.split(":");
    const entry = { type, major: +first, minor: +second, mode: 0, uid: 0, gid: 0, stamp: 0 };
    const shares = (major ?? first) === first &&
      keysOf(host, { path: "", entry })[key] === keys[key];
    return shares ? nodeNumber(entry) : [];
  });
  return [...atPath, ...alike];
}
