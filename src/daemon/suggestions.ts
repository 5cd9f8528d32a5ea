import { isNode } from "../core/file_system.ts";
import { basename } from "../core/paths.ts";
import { expand } from "../host/glob.ts";
import type { Host } from "../host/host.ts";
import { isBridge, isVfio } from "../host/pci.ts";
import type { HostTree } from "../host/tree.ts";
import type { Miss } from "../model/hardware.ts";
import { suggestUsb } from "./usb_suggestions.ts";

/** A resource that someone may want for what is on this host. */
export interface Suggestion {
  readonly name: string;
  /** What it is, for a comment. It may hold text from a device. */
  readonly about: string;
  /** The resource's keys, as in a config. */
  readonly keys: Readonly<Record<string, number | string | Readonly<Record<string, string>>>>;
  /** How many ttys it has. They are best given paths that follow the resource's name. */
  readonly ttys?: number;
  /** Why it must not be handed out unasked. */
  readonly risk?: string | undefined;
}

const SHARES = 100;

/** Nodes that each opening gets its own instance of. */
const SHARED = [
  ["fuse", "/dev/fuse", "File systems in user space"],
  ["kvm", "/dev/kvm", "Hardware virtualization"],
  ["tun", "/dev/net/tun", "TUN and TAP interfaces"],
  ["vhost-net", "/dev/vhost-net", "Fast networking for virtual machines"],
  ["vhost-vsock", "/dev/vhost-vsock", "Sockets to virtual machines"],
] as const;

const RISKY = [
  ["uinput", "/dev/uinput", "Virtual input devices", "a pod could type on the host"],
  ["tpm", "/dev/tpmrm0", "The TPM", "it may guard the host's secrets"],
] as const;

const PCI_CLASSES: Readonly<Record<string, string>> = {
  "01": "storage",
  "02": "network",
  "03": "gpu",
  "04": "multimedia",
  "0c": "controller",
  "12": "accelerator",
};

/** Resources for this host's devices, each selected by what survives a reboot. */
export async function suggest(host: Host, misses: Miss[]): Promise<Suggestion[]> {
  const { tree, usb, pci, mdev } = host;
  for (const [label, bus] of Object.entries({ USB: usb, PCI: pci, mdev })) {
    for (const [name, error] of bus.unreadable()) {
      misses.push({ subject: `${label} ${name}`, reason: `it cannot be read: ${error}` });
    }
  }
  const has = (path: string): boolean => isNode(tree.resolve(path)?.entry);
  return [
    ...SHARED.filter(([, path]) => has(path))
      .map(([name, path, about]) => ({ name, about, keys: { path, count: SHARES } })),
    ...suggestRenderNodes(tree),
    ...await suggestUsb(host, misses),
    ...suggestVfio(host),
    ...suggestMdev(host),
    ...RISKY.filter(([, path]) => has(path))
      .map(([name, path, about, risk]) => ({ name, about, keys: { path }, risk })),
    ...suggestDisks(tree),
  ];
}

function suggestRenderNodes(tree: HostTree): Suggestion[] {
  const links = expand(tree, "/dev/dri/by-path/*-render");
  return expand(tree, "/dev/dri/renderD*").map(({ path }) => {
    const link = links.find(({ found }) => found?.path === path)?.path;
    return {
      name: "render",
      about: `GPU render node, now ${path}`,
      keys: { path: link ?? path, ...link && { containerPath: "{target}" }, count: SHARES },
    };
  });
}

function suggestVfio({ pci, tree }: Host): Suggestion[] {
  const bound = pci.devices((f) => isVfio(f) && !isBridge(f));
  if (bound.length === 0) return [];
  const ids = tree.read("/usr/share/hwdata/pci.ids") ?? tree.read("/usr/share/misc/pci.ids") ?? "";
  const firsts = bound.filter((f) => bound.find(({ group }) => group === f.group) === f);
  return firsts.map(({ name: address, vendor, device, group, class: code }) => {
    const members = bound.filter((member) => member.group === group);
    const kind = PCI_CLASSES[code.slice(0, 2)] ?? "pci";
    const risk = tree.resolve(`/dev/vfio/noiommu-${group}`)
      ? "no IOMMU confines it; it also needs allowNoIommu: true"
      : members.some((member) => member.class.startsWith("01"))
      ? "it is a disk controller"
      : undefined;
    return {
      name: `${kind}-${address.replace(/^0000:/, "")}`,
      about: `${pciName(ids, vendor, device) ?? `${kind} device`} (${vendor}:${device}), IOMMU ` +
        `group of ${members.map((member) => member.name).join(", ")}`,
      keys: { vfio: { vendor, device, address } },
      risk,
    };
  });
}

/** Looks a function up in the text of the host's own list of PCI names. */
function pciName(ids: string, vendor: string, device: string): string | undefined {
  const [, maker, block = ""] = new RegExp(`^${vendor}  (.*)\n((?:[\t#].*\n?)*)`, "m").exec(ids) ??
    [];
  const product = new RegExp(`^\t${device}  (.*)`, "m").exec(block)?.[1];
  return maker && [maker, product].join(" ").trim();
}

function suggestMdev({ mdev }: Host): Suggestion[] {
  const types = new Map(mdev.devices(() => true).map(({ type, typeName }) => [type, typeName]));
  return [...types].map(([type, name]) => (
    { name: type, about: `Mediated devices: ${name ?? type}`, keys: { mdev: { type } } }
  ));
}

function suggestDisks(tree: HostTree): Suggestion[] {
  const links = expand(tree, "/dev/disk/by-id/*").filter(({ path }) =>
    !/-part\d+$|\/usb-/.test(path)
  );
  const disks = new Map(links.flatMap(({ path, found }) => found ? [[found.path, path]] : []));
  return [...disks].map(([node, path]) => (
    {
      name: `disk-${basename(node)}`,
      about: `Disk, now ${node}`,
      keys: { path },
      risk: "it is a disk",
    }
  ));
}
