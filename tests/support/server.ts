import { basename } from "../../src/core/paths.ts";
import { join, virtualBlock } from "./drives.ts";
import { morph, nodeTree } from "./fixtures.ts";
import { all, pciDirectory } from "./machine.ts";
import { Things } from "./things.ts";

/** NVMe drives of one model. The first two report one EUI, as some cheap drives do. */
export const DRIVES = { left: "eui.1", right: "eui.1", sound: "eui.2" };
/** Virtual input devices, with their `name` attributes. */
export const INPUTS = { pad: "Pad", keyboard: "Keyboard", wheel: "Wheel", pad2: "Pad" };
/** SCSI disks. */
export const DISKS = ["one", "two", "three"];
/** Volumes, with what each is built on and the blocks that it maps. */
export const VOLUMES = {
  home: { on: ["one/p2"], blocks: ["one/home", "one/secret"] },
  logs: { on: ["one/p2"], blocks: ["one/logs"] },
  secret: { on: ["home/volume"], blocks: ["one/secret"] },
  stripe: { on: ["two/p1", "three/p1"], blocks: ["two/first", "three/first"] },
};
const PARTITIONS = { 1: ["first"], 2: ["home", "secret", "logs"] };
const SLOTS = ["0000:05:00.0", "0000:06:00.0", "0000:07:00.0", "0000:08:00.0"];

/** A host with NVMe drives, virtual input devices, and SCSI disks with volumes on them. */
export class Server extends Things {
  constructor(names) {
    super();
    for (const name of names) this.plug(name, 0);
  }

  /** Makes a thing, in the first free slot from `from` if it needs one. */
  plug(name, from) {
    if (this.things.has(name)) return;
    if (name in INPUTS) this.#input(name);
    else if (name in VOLUMES) this.#volume(name);
    else if (name in DRIVES) this.#drive(name, this.freePlace(SLOTS, from));
    else this.#disk(name, this.freePlace(SLOTS, from));
  }

  unplug(name) {
    for (const [part] of Object.values(this.things.get(name)?.parts ?? {})) this.#clear(part);
    super.unplug(name);
  }

  /** Makes every node anew, in an order that `shift` picks. */
  boot(shift) {
    const things = shift % 2 ? this.all().reverse() : this.all();
    for (const { name } of things) this.unplug(name);
    // A volume can be made only after what it is built on.
    for (const { name, place } of [...things, ...things, ...things]) {
      this.plug(name, Math.max(0, SLOTS.indexOf(place)));
    }
    this.newBoot();
  }

  /** Where `plug` must start to put a thing where this one is. */
  slotOf({ place }) {
    return Math.max(0, SLOTS.indexOf(place));
  }

  /** Deletes a disk's partition if it is there, and otherwise makes it. */
  togglePartition(name, number) {
    const disk = this.things.get(name);
    if (!disk) return;
    const node = `${basename(disk.directory)}${number}`, path = `/dev/${node}`;
    if (path in disk.parts) {
      this.#clear(`${name}/p${number}`);
      disk.partitions[number]();
      delete disk.partitions[number];
      delete disk.parts[path];
    } else {
      const files = { partition: number };
      disk.partitions[number] = this.#block(`${disk.directory}/${node}`, { files });
      disk.parts[path] = [`p${number}`, ...PARTITIONS[number]].map((part) => `${name}/${part}`);
    }
  }

  /** Removes the volumes that are built on a part. */
  #clear(part) {
    for (const [name, { on }] of Object.entries(VOLUMES)) if (on.includes(part)) this.unplug(name);
  }

  /** A block device with the lowest free minor, so a name does not always have the same number. */
  #block(directory, options) {
    const minor = this.freeNumber((n) => `/sys/dev/block/259:${n}`);
    const tree = nodeTree(directory, `/dev/${basename(directory)}`, 259, minor, "block");
    const undo = this.device(directory, "block", options);
    morph(this.host, {}, tree);
    return all([undo, () => Object.keys(tree).reverse().forEach((path) => this.host.unplug(path))]);
  }

  #link(path, target) {
    this.host.link(path, target);
    return () => this.host.unplug(path);
  }

  /** The kernel leaves an EUI on the first drive that it probes, and makes up a wwid for the next. */
  #drive(name, place) {
    const n = this.freeNumber((n) => `/dev/nvme${n}`), at = `${pciDirectory(place)}/nvme/nvme${n}`;
    const isTaken = this.all().some(({ wwid }) => wwid === DRIVES[name]);
    const wwid = isTaken ? `nvme.1d97-${name}-01` : DRIVES[name];
    const undo = all([
      this.pci(place, { id: "1d97:1602", code: "010802", driver: "nvme" }),
      this.device(at, "nvme", { node: `nvme${n}`, files: { serial: name, model: "NM790" } }),
      this.#block(`${at}/nvme${n}n1`, { hardware: at, files: { wwid, nsid: 1 } }),
      this.device(`${at}/ng${n}n1`, "nvme-generic", { node: `ng${n}n1`, hardware: at }),
      this.#link(`/dev/disk/by-id/nvme-${wwid}`, `../../nvme${n}n1`),
    ]);
    const parts = {
      [`/dev/nvme${n}`]: [`${name}/controller`, `${name}/blocks`],
      [`/dev/nvme${n}n1`]: [`${name}/namespace`, `${name}/blocks`],
      [`/dev/ng${n}n1`]: [`${name}/generic`, `${name}/blocks`],
    };
    this.add({ name, isNamed: true, place, wwid, parts, undo });
  }

  #input(name) {
    const n = this.freeNumber((n) => `/dev/input/event${n}`), look = INPUTS[name];
    const place = `/sys/devices/virtual/input/input${n}`, node = `input/event${n}`;
    const undo = all([
      this.device(place, "input", { files: { name: look } }),
      this.device(`${place}/event${n}`, "input", { node, hardware: place }),
    ]);
    const parts = { [`/dev/${node}`]: [`${name}/events`] };
    this.add({ name, look, isNamed: true, place, parts, undo });
  }

  #disk(name, place) {
    const n = this.freeNumber((n) => `/dev/sg${n}`), node = `sd${"abc"[n]}`;
    const unit = `${pciDirectory(place)}/host${n}/target${n}:0:0/${n}:0:0:0`;
    const directory = `${unit}/block/${node}`, partitions = {};
    const undo = all([
      this.pci(place, { id: "8086:1e03", code: "010601", driver: "ahci" }),
      this.device(unit, "scsi", { driver: "sd", files: { wwid: `naa.${name}` } }),
      this.device(`${unit}/scsi_generic/sg${n}`, "scsi_generic", {
        node: `sg${n}`,
        hardware: unit,
      }),
      this.#block(directory, { hardware: unit }),
      () => Object.values(partitions).forEach((remove) => remove()),
    ]);
    const blocks = ["table", ...Object.values(PARTITIONS).flat()].map((part) => `${name}/${part}`);
    const parts = {
      [`/dev/${node}`]: [`${name}/disk`, ...blocks],
      [`/dev/sg${n}`]: [`${name}/sg`, ...blocks],
    };
    this.add({ name, isNamed: true, place, directory, partitions, parts, undo });
    for (const number of name === "one" ? [1, 2] : [1]) this.togglePartition(name, number);
  }

  #volume(name) {
    const { on, blocks } = VOLUMES[name];
    if (!on.every((part) => this.has(part))) return;
    const node = `dm-${this.freeNumber((n) => `/dev/dm-${n}`)}`;
    const below = this.files().filter(({ parts: [own] }) => on.includes(own))
      .map(({ path, thing: { directory } }) =>
        directory.endsWith(basename(path)) ? directory : `${directory}/${basename(path)}`
      );
    const directory = virtualBlock(node);
    const undo = all([
      ...below.map((disk) => join(this, node, disk)),
      this.#block(directory, { files: { "dm/name": name, "dm/uuid": `LVM-${name}` } }),
      this.#link(`/dev/mapper/${name}`, `../${node}`),
    ]);
    const parts = { [`/dev/${node}`]: [`${name}/volume`, ...blocks] };
    this.add({ name, isNamed: true, place: directory, directory, parts, undo });
  }
}
