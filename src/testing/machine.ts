// The node's hardware. It knows which made-up device is really behind each device number, which a
// plugin can only infer.

import type { MemoryHost } from "../adapters/memory/host.ts";
import { quote } from "../core/errors.ts";
import { isNode } from "../core/file_system.ts";
import { CDI_DIRECTORY, type Contents } from "./runtime.ts";
import { busNode, CHASSIS, isTaken, pciTree, type Tree, usbTree } from "./sysfs.ts";
import type { Hardware, PciOptions, UsbOptions } from "./types.ts";

/** How one piece of hardware is plugged in. */
interface Kind {
  readonly bus: "usb" | "pci";
  readonly treeAt: (place: string) => Tree;
}

/** A host with made-up hardware, which can be booted again. */
export class Machine {
  readonly #host: MemoryHost;
  /** What is plugged in, in the order in which it came. */
  readonly #plugged = new Map<Hardware, Tree>();
  #lastAddress = 1;
  #boots = 0;

  constructor(host: MemoryHost) {
    this.#host = host;
    for (const [path, entry] of Object.entries(CHASSIS)) {
      if (host.entry(path) === undefined) host.plug(path, entry);
    }
    this.#nameBoot();
  }

  plugUsb(device: UsbOptions): Hardware {
    const treeAt = (port: string): Tree =>
      usbTree(this.#host, device, { port, address: this.#nextAddress() });
    return this.#make({ bus: "usb", treeAt }, device.port);
  }

  plugPci(device: PciOptions): Hardware {
    const treeAt = (address: string): Tree => pciTree(this.#host, device, address);
    return this.#make({ bus: "pci", treeAt }, device.address);
  }

  /** The hardware that some device numbers open now. */
  behind(numbers: Contents["numbers"]): Hardware[] {
    const opens = (tree: Tree): boolean =>
      Object.values(tree).some((entry) =>
        "major" in entry &&
        numbers.some(({ type, major, minor }) =>
          type === entry.type && major === entry.major && minor === entry.minor
        )
      );
    return [...this.#plugged].filter(([, tree]) => opens(tree)).map(([hardware]) => hardware);
  }

  /**
   * Empties /run/cdi, and finds the hardware again in the reverse order, so that it swaps its
   * numbers.
   */
  reboot(): void {
    const all = [...this.#plugged.keys()].reverse();
    for (const hardware of all) hardware.unplug();
    for (const name of this.#host.list(CDI_DIRECTORY)) {
      this.#host.unplug(`${CDI_DIRECTORY}/${name}`);
    }
    this.#lastAddress = 1;
    this.#nameBoot();
    for (const hardware of all) hardware.plug();
  }

  #make({ bus, treeAt }: Kind, first: string | undefined): Hardware {
    const host = this.#host, plugged = this.#plugged;
    let place = first ?? this.#freePlace(bus);
    const hardware: Hardware = {
      get place() {
        return place;
      },
      get isPlugged() {
        return plugged.has(hardware);
      },
      get files() {
        return Object.keys(plugged.get(hardware) ?? {}).filter((path) => isNode(host.entry(path)));
      },
      plug(to = place) {
        if (plugged.has(hardware)) throw new Error("Cannot plug the device in: it already is");
        if (isTaken(host, bus, to)) {
          throw new Error(`Cannot plug the device in: ${quote(to)} has another`);
        }
        const tree = treeAt(to);
        const clash = Object.keys(tree).find((path) => isNode(host.entry(path)));
        if (clash) {
          throw new Error(`Cannot plug the device in: ${quote(clash)} exists. Number it with {n}`);
        }
        place = to;
        plugged.set(hardware, tree);
        for (const [path, entry] of Object.entries(tree)) host.plug(path, entry);
      },
      unplug() {
        for (const path of Object.keys(plugged.get(hardware) ?? {}).reverse()) host.unplug(path);
        plugged.delete(hardware);
      },
    };
    hardware.plug();
    return hardware;
  }

  #freePlace(bus: Kind["bus"]): string {
    for (let n = 1;; n++) {
      const place = bus === "usb" ? `${n}` : `0000:${n.toString(16).padStart(2, "0")}:00.0`;
      if (!isTaken(this.#host, bus, place)) return place;
    }
  }

  /** A kernel gives out the addresses 2 to 127 of a bus in turn. */
  #nextAddress(): number {
    for (let tries = 0; tries < 126; tries++) {
      const address = this.#lastAddress = this.#lastAddress === 127 ? 2 : this.#lastAddress + 1;
      if (this.#host.entry(busNode(address)) === undefined) return address;
    }
    throw new RangeError("Cannot plug the device in: a USB bus takes 126");
  }

  #nameBoot(): void {
    this.#host.write("/proc/sys/kernel/random/boot_id", `boot-${++this.#boots}\n`);
  }
}
