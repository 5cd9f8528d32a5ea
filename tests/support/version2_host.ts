// The made-up machine on which tests/fixtures/version2.json was recorded. It numbers nodes in order
// of arrival, as a kernel does, and remembers whose each node is. So a test can tell which hardware a
// container really got, without asking the code under test.
import { basename } from "../../src/core/paths.ts";
import { morph, nodeTree, plugPci } from "./fixtures.ts";
import { all, Machine, pciDirectory } from "./machine.ts";

export const MDEV = "11111111-1111-4111-8111-111111111111";

/** A USB serial adapter. One with a `secondPort` is in that port after a shuffle. */
const stick = (port, { secondPort = port, link, ...keys }) => ({ machine, next, isShuffled }) => {
  const tty = next("tty"), number = next("usb") + 2, { host } = machine;
  const unplug = machine.usb(isShuffled ? secondPort : port, { number, ttys: [tty], ...keys });
  if (link) host.link(`/dev/serial/by-id/${link}`, `../../ttyUSB${tty}`);
  return all([unplug, () => link && host.unplug(`/dev/serial/by-id/${link}`)]);
};

const hub = (port) => (place) =>
  all([
    place.machine.usb(port, { hub: true, vendor: "05e3", number: place.next("usb") + 2 }),
    stick(`${port}.1`, { vendor: "0483", serial: "PROBE" })(place),
  ]);

/** Nodes that sysfs does not show, and that always have the same names and numbers. */
const bare = (minor, ...paths) => ({ machine: { host } }) => {
  paths.forEach((path, i) => host.plug(path, { type: "char", major: 60, minor: minor + i }));
  return () => paths.forEach((path) => host.unplug(path));
};

/** A device of a class with one node, whose minor number is in its name. */
function classDevice(machine, directory, { subsystem, node, major, minor, ...options }) {
  const tree = nodeTree(directory, node, major, minor, subsystem === "block" ? "block" : "char");
  const unplug = machine.device(directory, subsystem, options);
  morph(machine.host, {}, tree);
  return all([unplug, () => morph(machine.host, tree, {})]);
}

const gpu = (address, id) => ({ machine, next }) => {
  const minor = 128 + next("drm"), node = `/dev/dri/renderD${minor}`;
  const directory = `${pciDirectory(address)}/drm/${basename(node)}`;
  return all([
    machine.pci(address, { id, driver: "amdgpu" }),
    classDevice(machine, directory, { subsystem: "drm", node, major: 226, minor }),
  ]);
};

const disk = (address, files) => ({ machine, next }) => {
  const n = next("disk"), name = `vd${"abcdefgh"[n]}`;
  return all([
    machine.pci(address, { id: "1af4:1042", code: "010000", driver: "virtio-pci" }),
    classDevice(machine, `${pciDirectory(address)}/virtio${n}/block/${name}`, {
      ...{ subsystem: "block", node: `/dev/${name}`, major: 254, minor: n * 16, files },
    }),
  ]);
};

const uart = (name) => ({ machine, next }) => {
  const n = next("uart"), hardware = `/sys/devices/platform/soc/${name}`;
  return all([
    machine.device(hardware, "platform", { driver: "uart-pl011" }),
    classDevice(machine, `${hardware}/tty/ttyAMA${n}`, {
      ...{ subsystem: "tty", node: `/dev/ttyAMA${n}`, major: 204, minor: 64 + n, hardware },
    }),
  ]);
};

const loopback = ({ machine }) =>
  classDevice(machine, "/sys/devices/virtual/video4linux/video9", {
    ...{ subsystem: "video4linux", node: "/dev/video9", major: 81, minor: 9 },
    files: { name: "Loopback" },
  });

const vfio = (address, id) => ({ machine: { host }, next }) => {
  const group = next("group");
  plugPci(host, address, { group, id });
  const paths = [`/dev/vfio/${group}`, `/sys/kernel/iommu_groups/${group}`];
  return () =>
    [...paths, `/sys/bus/pci/devices/${address}`, pciDirectory(address)]
      .forEach((path) => host.unplug(path));
};

function mediated({ machine: { host }, next }) {
  const group = next("group"), parent = "/sys/devices/virtual/mtty/mtty";
  const directory = `${parent}/${MDEV}`, groupDirectory = `/sys/kernel/iommu_groups/${group}`;
  host.write(`${parent}/mdev_supported_types/mtty-1/name`, "Single port serial\n");
  host.link(`${directory}/mdev_type`, "../mdev_supported_types/mtty-1");
  host.link(`${directory}/iommu_group`, groupDirectory);
  host.link(`${groupDirectory}/devices/${MDEV}`, directory);
  host.link(`/sys/bus/mdev/devices/${MDEV}`, directory);
  host.plug(`/dev/vfio/${group}`, { type: "char", major: 243, minor: group });
  return () =>
    [`/dev/vfio/${group}`, `/sys/bus/mdev/devices/${MDEV}`, groupDirectory, directory]
      .forEach((path) => host.unplug(path));
}

/** Each piece of hardware, in the order in which it had arrived when the fixture was recorded. */
const HARDWARE = {
  kernelNamed: stick(1, { vendor: "1000", serial: "NAMED" }),
  linked: stick(2, { vendor: "1000", serial: "LINKED", link: "usb-LINKED", secondPort: 22 }),
  radio: stick(3, { vendor: "1001", serial: "RADIO", secondPort: 23 }),
  pooled: stick(4, { vendor: "1002", serial: "POOLED", secondPort: 24 }),
  pooledSpare: stick(5, { vendor: "1002", serial: "SPARE" }),
  twin1: stick(6, { vendor: "1003" }),
  twin2: stick(7, { vendor: "1003" }),
  board: stick(8, { vendor: "1004", serial: "BOARD" }),
  pair1: stick(9, { vendor: "1005", serial: "PAIR1", secondPort: 10 }),
  pair2: stick(10, { vendor: "1005", serial: "PAIR2", secondPort: 9 }),
  noCdi: stick(11, { vendor: "1006", serial: "NOCDI" }),
  bench: hub(12),
  claimed: stick(13, { vendor: "1007", serial: "CLAIMED", secondPort: 25 }),
  claimedTwin1: stick(14, { vendor: "1008" }),
  claimedTwin2: stick(15, { vendor: "1008" }),
  claimedRadio: stick(16, { vendor: "1009", serial: "CRADIO", secondPort: 26 }),
  claimedLink: stick(17, { vendor: "1000", serial: "CLINK", link: "usb-CLINK" }),
  claimSpare: stick(18, { vendor: "1007", serial: "UNCLAIMED" }),
  ended: stick(19, { vendor: "100a", serial: "ENDED" }),
  stale: stick(20, { vendor: "100b", serial: "STALE" }),
  gpu: gpu("0000:01:00.0", "1002:73bf"),
  claimedGpu: gpu("0000:02:00.0", "1002:744c"),
  wwidDisk: disk("0000:03:00.0", { wwid: "eui.0025385b71b07e2f", serial: "DISK1" }),
  serialDisk: disk("0000:04:00.0", { serial: "DISK2" }),
  uart: uart("fe201000.serial"),
  otherUart: uart("fe201400.serial"),
  loopback,
  vfio: vfio("0000:05:00.0", "10de:20f1"),
  vfioByCdi: vfio("0000:06:00.0", "10de:20f2"),
  claimedVfio: vfio("0000:07:00.0", "10de:20f3"),
  mdev: mediated,
  plain: bare(0, "/dev/plain"),
  owned: bare(1, "/dev/owned"),
  directory: bare(2, "/dev/tuner/demux", "/dev/tuner/frontend"),
  bundle: bare(4, "/dev/left", "/dev/right"),
  fuse: bare(6, "/dev/fuse"),
  kvm: bare(7, "/dev/kvm"),
  kfd: bare(8, "/dev/kfd"),
  foreign: bare(9, "/dev/foreign"),
};

export class Version2Host {
  #machine = new Machine();
  #owners = new Map();
  #unplugs = new Map();
  #stamp = 1_000_000;
  host = this.#machine.host;

  constructor() {
    this.host.plug("/dev/vfio/vfio", { type: "char", major: 10, minor: 196, stamp: 1 });
    this.#owners.set("/dev/vfio/vfio", "vfioContainer/0");
    this.boot("first");
    this.plugAll();
  }

  boot(id) {
    this.host.write("/proc/sys/kernel/random/boot_id", `${id}\n`);
  }

  /** Whose node is at a path now, as "radio/0" for the first node of the hardware `radio`. */
  ownerOf = (path) => this.#owners.get(path);

  /** Replugs everything. A shuffle does it in the other order, so that each gets another's numbers. */
  plugAll({ isShuffled = false } = {}) {
    const names = Object.keys(HARDWARE), counts = {};
    const next = (family) => (counts[family] ??= 0, counts[family]++);
    for (const name of names) this.unplug(name);
    for (const name of isShuffled ? names.reverse() : names) this.plug(name, next, isShuffled);
  }

  /** Plugs in one piece of hardware. `next` gives the number for each family of node. */
  plug(name, next, isShuffled = false) {
    const { host } = this, undo = HARDWARE[name]({ machine: this.#machine, next, isShuffled });
    const made = this.nodesAt("/dev").filter((path) => !this.#owners.has(path)).sort();
    for (const [i, path] of made.entries()) {
      this.#owners.set(path, `${name}/${i}`);
      // The ledger has each node's stamp, which must not depend on how many files a helper writes.
      host.plug(path, { ...host.entry(path), stamp: this.#stamp++ });
    }
    this.#unplugs.set(name, all([undo, () => made.forEach((path) => this.#owners.delete(path))]));
  }

  unplug(name) {
    this.#unplugs.get(name)?.();
    this.#unplugs.delete(name);
  }

  nodesAt(path) {
    const { type } = this.host.entry(path) ?? {};
    if (type !== "dir") return type === "char" || type === "block" ? [path] : [];
    return this.host.list(path).flatMap((name) => this.nodesAt(`${path}/${name}`));
  }

  /** Turns what `rig.inside` gives into the owner of the node at each path of the container. */
  ownersIn(inside) {
    return Object.fromEntries(
      Object.entries(inside).flatMap(([at, path]) =>
        path === undefined
          ? [[at, "missing"]]
          : this.nodesAt(path).map((node) => [at + node.slice(path.length), this.ownerOf(node)])
      ),
    );
  }
}
