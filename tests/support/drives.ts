// The trees that a kernel makes for drives and volumes. Each function takes a `Machine`.
import { basename } from "../../src/core/paths.ts";
import { all, pciDirectory } from "./machine.ts";

/** SCSI unit `n`, with its sg and bsg files. Returns the directory of its disk, if it has one. */
export function scsiUnit(m, n, { disk, tapes = [], partitions = [], below }) {
  const name = `${n}:0:0:0`;
  const unit = `${below ?? pciDirectory(`0000:0${n + 1}:00.0`)}/host${n}/target${n}:0:0/${name}`;
  if (!below) m.pci(`0000:0${n + 1}:00.0`, { id: "8086:1e03", code: "010601", driver: "ahci" });
  m.device(unit, "scsi", { driver: "sd" });
  m.nodes(unit, { scsi_generic: [`sg${n}`], bsg: [`bsg/${name}`], scsi_tape: tapes });
  if (!disk) return undefined;
  const directory = `${unit}/block/${disk}`;
  m.device(directory, "block", { node: disk, hardware: unit });
  for (const p of partitions) block(m, `${directory}/${disk}${p}`);
  return directory;
}

export const block = (m, directory) => m.device(directory, "block", { node: basename(directory) });

export const virtualBlock = (name) => `/sys/devices/virtual/block/${name}`;

/** Makes a disk part of a volume, which gives no event. Returns a way to undo it. */
export function join(m, name, disk) {
  const links = [
    [`${disk}/holders/${name}`, virtualBlock(name)],
    [`${virtualBlock(name)}/slaves/${basename(disk)}`, disk],
  ];
  for (const [path, target] of links) m.host.link(path, target);
  return () => links.forEach(([path]) => m.host.unplug(path));
}

/** A volume, such as dm-0 or md0, on some disks. Returns a way to remove it. */
export function volume(m, name, disks) {
  return all([...disks.map((disk) => join(m, name, disk)), block(m, virtualBlock(name))]);
}

const subsystemOf = (n) => `/sys/devices/virtual/nvme-subsystem/nvme-subsys${n}`;
const controllerOf = (n) => `${pciDirectory(`0000:a${n}:00.0`)}/nvme/nvme${n}`;

/** The NVMe controller `n`, at the PCI address aN:00.0. */
export function nvmeController(m, n, subsystem = n) {
  m.pci(`0000:a${n}:00.0`, { id: "144d:a824", code: "010802", driver: "nvme" });
  m.host.link(`${subsystemOf(subsystem)}/nvme${n}`, controllerOf(n));
  m.device(controllerOf(n), "nvme", { node: `nvme${n}` });
}

/** A namespace of drive `n`. With `through`, it is a multipath one that those controllers reach. */
export function namespace(m, n, number, { through } = {}) {
  const parent = through ? subsystemOf(n) : controllerOf(n);
  return all([
    ...(through ?? []).map((c) => m.device(`${controllerOf(c)}/nvme${n}c${c}n${number}`, "block")),
    block(m, `${parent}/nvme${n}n${number}`),
    m.device(`${parent}/ng${n}n${number}`, "nvme-generic", { node: `ng${n}n${number}` }),
  ]);
}
