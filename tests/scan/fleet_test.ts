import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import process from "node:process";
import { test } from "node:test";
import { readReport } from "../../src/scan/fleet.ts";
import { MemoryHost } from "../../testing.ts";
import { fixture, plugPci } from "../support/fixtures.ts";
import { assertStrict, checkedFleet, configFor, offeredOn, reportOf } from "../support/fleet.ts";
import { Machine, pciDirectory } from "../support/machine.ts";
import { load } from "../support/rig.ts";

const STICK = "serial-stick-0403-6001";

/** A host with /dev/fuse and whatever the parts add. */
function host(...parts) {
  const machine = new Machine();
  machine.host.plug("/dev/fuse", { type: "char", major: 10, minor: 229 });
  for (const [i, add] of parts.entries()) add(machine, i + 1);
  return machine.host;
}

const stick = (serial, more) => (machine, n) =>
  machine.usb(n, { number: n + 1, ttys: [n], serial, name: "Stick", ...more });
const consoleStick = (serial) => (machine, n) => {
  stick(serial)(machine, n);
  machine.host.write("/sys/class/tty/console/active", `ttyUSB${n}\n`);
};
const address = (n) => `0000:0${n}:00.0`;
const gpu = (id, driver, more) => (machine, n) =>
  machine.gpu(address(n), n, { id, driver, ...more });
const splitGpu = (id) => (machine, n) => {
  gpu(id, "i915")(machine, n);
  machine.host.write(`${pciDirectory(address(n))}/sriov_vf_device`, `${id.slice(5)}\n`);
  machine.gpu(`0000:0${n}:00.1`, n + 10, { id, driver: "i915", physfn: address(n) });
};
const kfd = ({ host }) => host.plug("/dev/kfd", { type: "char", major: 235, minor: 0 });
const onVfio = (driver) => ({ host }, n) => plugPci(host, address(n), { group: n + 10, driver });
const boardGpu = (name, driver) => (machine, n) => {
  const directory = `/sys/devices/platform/${name}`;
  machine.device(directory, "platform", { driver });
  machine.nodes(directory, { drm: [`dri/renderD${128 + n}`] });
};

test("the recorded hosts get one config, and what is commented out can be uncommented", async () => {
  const names = ["base", "replugged", "noiommu"];
  const hosts = Object.fromEntries(names.map((name) => [name, new MemoryHost(fixture(name))]));
  const { resources, uncommented } = await checkedFleet(hosts);
  assert.equal(resources["mdev-mtty-1"].onNodes, undefined);
  assert.deepEqual(resources["vfio-1234-11e8"].onNodes, ["base", "replugged"]);
  const all = assertStrict(uncommented);
  assert.equal(all["vfio-noiommu-1234-11e8"].onNodes, "noiommu");
  assert.equal(all["disk-qemu-usb-harddrive-46f4-0001"].usb.serial, "DISK0001");
});

test("sticks of one model are a pool of their serials, and can move to any node", async () => {
  const { text, resources } = await checkedFleet({
    ...{ a: host(stick("A1B2")), b: host(stick("C3D4")) },
    ...{ c: host(consoleStick("E5F6")), d: host() },
  });
  assert.deepEqual(resources, {
    fuse: { path: "/dev/fuse", count: 100 },
    [STICK]: {
      usb: { vendor: "0403", product: "6001", serial: ["A1B2", "C3D4"] },
      ...{ nodes: ["tty"], udev: true },
    },
  });
  assert.match(text, /Stick \(0403:6001\) on a \(serial A1B2\), b \(serial C3D4\)/);
  assert.deepEqual(await offeredOn(host(consoleStick("E5F6"), stick("A1B2")), text, "c"), [
    "/dev/fuse",
    "/dev/ttyUSB2",
  ]);
});

test("a pool that goes by its model keeps off a node whose console is of that model", async () => {
  const { resources } = await checkedFleet({
    ...{ a: host(stick(), stick()), b: host(stick("C3D4")), c: host(consoleStick()) },
    d: host(),
  });
  assert.deepEqual(resources[STICK].map(({ usb, onNodes }) => [usb.serial ?? usb.name, onNodes]), [
    ["C3D4", "c"],
    ["stick", undefined],
  ]);
  // The serial that one node excludes is another's stick, and a third needs the serials alone.
  await checkedFleet({
    ...{ a: host(stick(), consoleStick("A1B2")), b: host(stick("A1B2")) },
    c: host(consoleStick("E5F6")),
  });
  const clones = await checkedFleet({ a: host(stick("A1B2")), b: host(consoleStick("A1B2")) });
  assert.equal(clones.resources[STICK].onNodes, "!b");
});

test("GPUs of one maker share a name, on one node or several", async () => {
  const { resources } = await checkedFleet({
    a: host(gpu("8086:46a6", "i915"), gpu("8086:e20b", "xe"), gpu("1002:73bf", "amdgpu"), kfd),
    b: host(gpu("8086:5912", "i915"), gpu("1002:6779", "radeon")),
    c: host(gpu("1002:6779", "radeon"), gpu("10de:1db2", "nvidia")),
    d: host(splitGpu("8086:46a6"), boardGpu("fec00000.v3d", "v3d")),
  });
  const gpus = ["gpu-amd", "gpu-broadcom", "gpu-intel", "gpu-intel-vf"];
  assert.deepEqual(Object.keys(resources), ["fuse", ...gpus]);
  assert.deepEqual(resources["gpu-amd"].map((variant) => [variant.with, variant.onNodes]), [
    [["/dev/kfd"], "a"],
    [undefined, undefined],
  ]);
  assert.deepEqual([resources["gpu-intel"].pci, resources["gpu-intel"].onNodes], [[
    { vendor: "8086", device: ["46a6", "5912"], driver: "i915" },
    { vendor: "8086", device: "e20b", driver: "xe" },
  ], "!d"]);
});

test("in random fleets each node offers just what its own scan does", async () => {
  const serials = [undefined, undefined, "0001", "A1B2", "C3D4", "E5F6", "A*"];
  const first = Number(process.env.SEED ?? 1);
  for (let seed = first; seed < first + Number(process.env.RUNS ?? 25); seed++) {
    let state = seed * 7919;
    const pick = (list) => list[(state = state * 48271 % 2147483647) % list.length];
    const PARTS = [
      () => stick(pick(serials)),
      () => stick(pick(serials)),
      () => stick(pick(serials), { name: pick(["Big Stick", "stick", "St*", undefined]) }),
      () => stick(pick(serials), { interfaces: [pick(["08/06/50", "ff/42/01", "03/00/00"])] }),
      () => stick(pick(serials), { vendor: "1a6e", product: "089a", ttys: [] }),
      () => consoleStick(pick(serials)),
      () => gpu(pick(["8086:46a6", "8086:5912"]), pick(["i915", "xe"])),
      () => gpu(pick(["1002:73bf", "1002:6779"]), pick(["amdgpu", "radeon"])),
      () => gpu("10de:20f1", pick(["nvidia", "nouveau"])),
      () => splitGpu("8086:46a6"),
      () => onVfio(pick(["vfio-pci", "vfio-pci", "nvidia"])),
      () => (machine, n) => boardGpu(`fec0000${n}.gpu`, pick(["v3d", "vgem"]))(machine, n),
      () => ({ host }, n) => host.plug(`/dev/hailo${n}`, { type: "char", major: 239, minor: n }),
      () => kfd,
    ];
    // A few sorts of hardware in each fleet, so that its nodes have them in common.
    const sorts = [1, 2, 3, 4].map(() => pick(PARTS));
    const hosts = ["a", "b", "c", "d", "e"].slice(0, pick([2, 3, 4, 5])).map((name) => [
      name,
      host(...Array.from({ length: pick([0, 1, 1, 2, 3, 4]) }, () => pick(sorts)())),
    ]);
    await checkedFleet(Object.fromEntries(hosts)).catch((error) => {
      throw Object.assign(error, { message: `SEED=${seed}: ${error.message}` });
    });
  }
});

test("a thousand nodes get a config within the limits, with short comments", async () => {
  const amd = gpu("1002:73bf", "amdgpu");
  const sorts = [
    JSON.stringify(await reportOf(host(stick("SERIAL-X"), amd, kfd))),
    JSON.stringify(await reportOf(host(stick("A1B2"), amd, kfd, consoleStick("E5F6")))),
    JSON.stringify(await reportOf(host(stick("A1B2"), amd))),
  ];
  const nameOf = (i) => `${i % 3 === 2 ? "edge" : "rack"}-${i}.eu-west-1.compute.internal`;
  const text = configFor(Array.from({ length: 1000 }, (_, i) => ({
    node: nameOf(i),
    report: JSON.parse(sorts[i % 3].replace(/A1B2|E5F6/g, `$&-${i}`)),
  })));
  const resources = assertStrict(text);
  assert.equal(resources["gpu-amd"][0].onNodes, "edge-*");
  assert.ok(text.match(/^ *#/gm).length < 100);
  assert.match(text, /fuse on all 1000 nodes/);
  assert.deepEqual(
    await offeredOn(host(stick("A1B2-1"), consoleStick("E5F6-4")), text, nameOf(4)),
    [
      "/dev/fuse",
      "/dev/ttyUSB1",
    ],
  );
});

test("a fleet that no config can hold is refused with the limit", async () => {
  const report = JSON.stringify(await reportOf(host(stick("A1B2"))));
  const scans = Array.from({ length: 501 }, (_, i) => (
    { node: `n${i}`, report: JSON.parse(report.replaceAll("6001", String(1000 + i))) }
  ));
  assert.throws(() => configFor(scans), /more resources than the limit of 500\. Scan fewer/);
  assert.equal(load(configFor(scans.slice(2)), { anyNode: true }).resources.length, 500);
  assert.deepEqual(assertStrict(configFor([])), {});
});

test("the names of nodes and the text of devices stay text", async () => {
  const evil = '",\n  evil: { path: /dev/mem } #\u001b[31m\u2028, x: [';
  const hosts = { "0123": host(stick(evil, { name: evil }), kfd, gpu("1002:73bf", "amdgpu")) };
  const { text } = await checkedFleet({ ...hosts, no: host(gpu("1002:73bf", "amdgpu")) });
  assert.doesNotMatch(text, /[^\P{Cc}\n]|\u2028/u);
  const [one, other] = [await reportOf(host(stick())), await reportOf(host(consoleStick()))];
  for (const node of ["*", "!b", "a\n  evil: 1", "[a"]) {
    const text = configFor([{ node, report: one }, { node: "b", report: other }]);
    const on = (NODE_NAME) => load(text, { env: { NODE_NAME } }).resources.length;
    assert.deepEqual([node, "b", "c"].map(on), [2, 1, 1], text);
  }
});

test("a report of 0.2.0 is read, and one that is not a scan's is refused in a line", async () => {
  const report = await reportOf(host(stick("A1B2")));
  const changed = (change) => {
    const copy = structuredClone(report);
    change(copy.entries.find(({ name }) => name === STICK));
    return copy;
  };
  const old = changed(({ config, hardware: [part] }) => {
    delete part.links;
    delete config.udev;
    config.usb.serial = "C3D4";
    config.containerPath = { tty: `/dev/serial/${STICK}` };
  });
  const text = configFor([{ node: "a", report }, { node: "b", report: old }]);
  assert.deepEqual(assertStrict(text)[STICK].map(({ usb }) => usb.serial.length), [2, 2]);
  for (
    const [bad, why] of [
      [null, /the whole/],
      [{ entries: "\u001b[2J".repeat(1000) }, /entries/],
      [changed((entry) => entry.name = "a/b"), /name/],
      [changed((entry) => entry.name = "fuse"), /twice/],
      [changed((entry) => entry.config = null), /needs a name and a config/],
      [changed(({ config }) => config.mounts = ["/"]), /mounts/],
      [changed(({ config }) => config.path = "/dev/mem"), /one kind/],
      [changed(({ config }) => config.usb.vendor = "xyz"), /used: vendor: expected four hex/],
    ]
  ) {
    assert.throws(() => readReport(bad), why);
    assert.throws(() => readReport(bad), ({ message }) => /^\P{Cc}{1,300}$/u.test(message));
  }
});

test("it loads nothing of the host or of a runtime", () => {
  const files = new Set(["src/scan/fleet.ts"]);
  for (const file of files) {
    const imports = readFileSync(file, "utf8").matchAll(
      /^(?:im|ex)port (?!type )[^;]*? from "(.*)";/gm,
    );
    for (const [, target] of imports) {
      assert.doesNotMatch(target, /^node:|\/(host|adapters)\//, file);
      if (target.startsWith(".")) files.add(join(dirname(file), target));
    }
  }
  assert.ok(files.has("src/kinds/select.ts"));
});
