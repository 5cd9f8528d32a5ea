// The host's USB devices, each with its port, its device files and its strings, which are its
// serial and the names of its maker and product. Sysfs gives no events, so a device is read again
// when one of its device files comes or goes.

import type { Clock } from "../core/clock.ts";
import { attempt, messageOf } from "../core/errors.ts";
import type { HostNode } from "../core/host_node.ts";
import { WatchedBus } from "./bus.ts";
import type { HostContext } from "./cache.ts";
import type { DeviceNode } from "./device_nodes.ts";
import { USB_NAME, usbDeviceAbove } from "./names.ts";
import { Askers } from "./readers.ts";
import type { SlowReads } from "./slow_reads.ts";
import { functionsOf, type UsbFunctions } from "./usb_nodes.ts";
import { numberedControllerOf, portOf, type UsbPort } from "./usb_port.ts";
import { isNewlyPlugged, Settling, SHORT_MS } from "./usb_settling.ts";
import { stringsRead, type UsbStrings } from "./usb_strings.ts";

/** What USB drivers usually name their device files. Any other is traced only through /sys/dev. */
const USUAL_NODE = /^\/dev\/(tty[A-Z]|video|media|hidraw|sd|sg|sr|cdc-|(snd|input|dvb|usb)\/)/;
const HUB_CLASS = "09";
/** How soon to ask again for a serial that could not be read. A busy device soon recovers. */
const RETRY_MS = 1000;

/** One USB device. */
export interface UsbDevice extends UsbPort, UsbFunctions {
  /** The kernel's name, such as "1-3.1". Its bus number can differ after a reboot. */
  readonly name: string;
  readonly directory: string;
  readonly vendor: string;
  readonly product: string;
  /** Its bcdDevice, which usually differs between versions of its firmware. */
  readonly release: string | undefined;
  /** Its bus and device numbers, as "1:2". */
  readonly address: string;
  readonly hub: boolean;
  readonly numa: number | undefined;
  /** The path of its device file under /dev/bus/usb. */
  readonly busPath: string;
  /** Undefined for a moment at a plug and at an unplug, since sysfs comes first and goes last. */
  readonly busNode: HostNode | undefined;
  /** Why it cannot be used. */
  readonly problem: string | undefined;
  /**
   * Whether its device files have stopped changing since it was plugged in. A pod that is admitted
   * after the file in /dev/bus/usb has come and before the tty has would lack the tty for good, and
   * the kernel does not say what is to come.
   */
  readonly settled: boolean;
  /** Undefined until someone wants the device. */
  readonly strings: UsbStrings | undefined;
}

/**
 * The USB devices. Each is one object until something about it changes, and that wakes the readers
 * that asked for it. No call waits. A device's strings are read off the main thread, once for each
 * plug and only if someone wants them, so a caller waits for `reads` and then asks again.
 */
export class UsbBus extends WatchedBus<UsbDevice> {
  /** The host's one queue of slow reads, which has those of all other devices too. */
  readonly reads: SlowReads;
  readonly #settling: Settling;
  /** The name of the device that each known path under /dev belongs to. */
  readonly #owners = new Map<string, string>();
  /** The devices whose strings have not been read. */
  readonly #unasked = new Map<string, UsbDevice>();
  /** The readers that want a device's strings. */
  readonly #askers = new Askers<UsbDevice>(this.context.scope);

  constructor(context: HostContext, clock: Clock, reads: SlowReads) {
    super(context, "/sys/bus/usb/devices", USB_NAME);
    this.#settling = new Settling(clock);
    this.reads = reads;
  }

  /**
   * The devices that pass `test`, with their strings. One that is still being asked is left out,
   * and wakes the reader when it has answered or has been given up on.
   */
  withStrings(test: (device: UsbDevice) => boolean): UsbDevice[] {
    this.#askers.add(test);
    // A device with no strings may have any serial, and would wake all who select by one.
    const answered = this.devices((device) => device.strings !== undefined && test(device));
    for (const device of this.#unasked.values()) if (test(device)) this.#ask(device);
    for (const { name, strings } of answered) if (strings?.unknown) this.#askLater(name);
    return answered;
  }

  /** One device with its strings, unless it is gone or is still being asked. */
  answered(name: string): UsbDevice | undefined {
    const device = this.get(name);
    this.#askers.add(name);
    if (device && !device.strings) this.#ask(device);
    if (device?.strings?.unknown) this.#askLater(name);
    return device?.strings && device;
  }

  override poll(): void {
    super.poll();
    // No event tells that a device has been authorized. Until then it has a problem and so has not
    // settled, which is how it is picked out here.
    this.reread(({ settled }) => !settled);
  }

  protected override readDevice(name: string, directory: string): UsbDevice {
    const { sys } = this.context;
    const hex = (file: string): string => sys.attribute(`${directory}/${file}`, /^[\da-f]{4}$/i);
    const { bus, number, busPath } = sys.usbAddress(directory);
    const hub = name.startsWith("usb") || sys.read(`${directory}/bDeviceClass`) === HUB_CLASS;
    let functions: UsbFunctions = { interfaces: [], driven: false, nodes: [] };
    let problem = sys.read(`${directory}/authorized`) === "0"
      ? `the kernel has not authorized it; write 1 to ${directory}/authorized, or allow it in USBGuard`
      : undefined;
    try {
      functions = functionsOf(sys, name, directory);
    } catch (error) {
      problem ??= `it cannot be read: ${messageOf(error)}`;
    }
    const device: UsbDevice = {
      name,
      directory,
      hub,
      busPath,
      problem,
      settled: false,
      strings: undefined,
      ...portOf(sys, name, directory),
      ...functions,
      vendor: hex("idVendor"),
      product: hex("idProduct"),
      release: sys.read(`${directory}/bcdDevice`),
      address: `${+bus}:${+number}`,
      numa: sys.numa(directory),
      busNode: sys.node(busPath),
    };
    const known = this.values.get(name);
    const before = known && plugOf(known) === plugOf(device) ? known : undefined;
    // A driver that a program detaches takes its device files along, and the device stays settled.
    const settled = (before?.settled && !problem) || this.#hasSettled(device);
    return { ...device, settled, strings: before?.strings };
  }

  protected override nodeChanged(path: string): void {
    const { sys, defer } = this.context;
    const node = sys.node(path);
    const directory = node && sys.deviceOf(node.entry);
    for (const name of [this.#owners.get(path), directory && usbDeviceAbove(directory)]) {
      if (name) this.touch(name);
    }
    if (path.startsWith("/dev/bus/usb/")) defer(this.relist);
    // Without its entry in /sys/dev, a new device file could be that of any device which lacks
    // some.
    if (node && !directory && (USUAL_NODE.test(path) || !sys.isDirectory("/sys/dev"))) {
      this.reread(({ hub, driven, settled }) => !hub && (!driven || !settled));
    }
  }

  protected override explains(path: string): boolean {
    const { sys } = this.context;
    const node = sys.node(path);
    const owned = this.#owners.has(path);
    if (node === undefined) return !owned;
    const directory = sys.deviceOf(node.entry);
    return owned || (directory !== undefined && usbDeviceAbove(directory) === undefined);
  }

  protected override changed(name: string, before?: UsbDevice, after?: UsbDevice): void {
    for (const path of pathsOf(before)) {
      if (this.#owners.get(path) === name) this.#owners.delete(path);
    }
    for (const path of pathsOf(after)) this.#owners.set(path, name);
    if (after === undefined) this.#settling.forget(name);
    // Sysfs outlives the device files at an unplug, and nothing tells when it has followed them.
    if (after && (!isWhole(after) || (after.problem && !before?.problem))) {
      this.context.timers.set(`${name} whole`, SHORT_MS, () => this.touch(name));
    }
    this.#unasked.delete(name);
    if (after && after.strings === undefined) {
      this.#unasked.set(name, after);
      if (this.#askers.of(after, name).length > 0) this.#ask(after);
    }
    if (!this.loading && before?.directory !== after?.directory) {
      for (const device of [before, after]) if (device) this.#renameTwins(device);
    }
    super.changed(name, before, after);
  }

  /** A controller that comes or goes changes the port names of the others under its parent. */
  #renameTwins({ name, directory }: UsbDevice): void {
    const numbered = numberedControllerOf(directory);
    if (numbered === undefined) return;
    const others = [...this.values.values()]
      .filter((other) => other.name !== name && other.directory.startsWith(numbered.parent));
    if (others.some((other) => other.directory.startsWith(numbered.controller))) return;
    for (const other of others) this.touch(other.name);
  }

  #hasSettled(device: UsbDevice): boolean {
    const { name, problem } = device;
    if (problem || !isWhole(device)) return false;
    // A device that was there at the start has its drivers, unless it came only a moment earlier.
    if (this.loading && !isNewlyPlugged(this.context.sys, device.directory)) return true;
    const remaining = this.#settling.remaining(device, [plugOf(device), ...pathsOf(device)].join());
    if (remaining > 0) {
      this.context.timers.set(`${name} settled`, remaining, () => this.touch(name));
    }
    return remaining === 0;
  }

  #ask(device: UsbDevice): void {
    const { name, directory, busPath, busNode } = device;
    const plug = plugOf(device);
    const read = stringsRead(this.context.sys, directory, (strings) => {
      const now = this.values.get(name);
      if (now === undefined || plugOf(now) !== plug) return;
      // After a replug in the middle of the read, the strings are the next device's.
      const stamp = attempt(() => this.context.sys.node(busPath))?.entry.stamp;
      if (stamp !== busNode?.entry.stamp) return this.touch(name);
      this.set(name, { ...now, strings });
      if (strings.unknown) this.#askLater(name);
    });
    this.reads.start(plug, read);
  }

  /** Asks again for a serial that could not be read, if by then a reader still wants it. */
  #askLater(name: string): void {
    const { timers } = this.context;
    const timer = `${name} strings`;
    if (timers.has(timer)) return;
    timers.set(timer, RETRY_MS, () => {
      const device = this.values.get(name);
      if (device?.strings?.unknown && this.#askers.of(device, name).length > 0) this.#ask(device);
    });
  }
}

/** All the files of a device, with the one in /dev/bus/usb first. */
export function nodesOf({ busPath, busNode, directory, nodes }: UsbDevice): DeviceNode[] {
  return [{ path: busPath, node: busNode, kind: "bus", role: "bus", directory }, ...nodes];
}

/** A device's vendor and product IDs, as `lsusb` shows them: "0403:6001". */
export function usbModel({ vendor, product }: UsbDevice): string {
  return `${vendor}:${product}`;
}

/** A value that differs each time that a device is plugged in. */
function plugOf({ name, address, busNode }: UsbDevice): string {
  return `${name} ${address} ${busNode?.entry.stamp}`;
}

function pathsOf(device: UsbDevice | undefined): string[] {
  return device ? [device.busPath, ...device.nodes.map(({ path }) => path)] : [];
}

function isWhole({ busNode, nodes }: UsbDevice): boolean {
  return busNode !== undefined && nodes.every(({ node }) => node);
}
