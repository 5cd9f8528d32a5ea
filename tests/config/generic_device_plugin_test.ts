import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { test } from "node:test";
import { parseArgs } from "node:util";
import { loadConfig } from "../../src/config/load.ts";
import { renderMetrics } from "../../src/daemon/metrics.ts";
import { MemoryHost } from "../../testing.ts";
import { busNode, fixture, usbTree } from "../support/fixtures.ts";
import { hostWith, load, startRig } from "../support/rig.ts";

const sha1 = (text) => createHash("sha1").update(text).digest("hex");
const flags = (...devices) => loadConfig({ devices, env: {} });
const groups = (...groups) => `{ name: xx, groups: [${groups.join(", ")}] }`;
const XX = "devic.es/xx";

/** Every resource's IDs, each with what Allocate gives for it. */
async function answers(config, host) {
  await using rig = await startRig(config, host);
  const all = {};
  for (const name of rig.kubelet.resources()) {
    all[name] = {};
    for (const id of rig.view(name).healthy) {
      const { nodes, mounts, env } = await rig.kubelet.plugin(name).allocate([id]);
      assert.deepEqual(env, {});
      all[name][id] = [
        ...nodes.map((n) => `node ${n.path} -> ${n.containerPath} ${n.permissions}`),
        ...mounts.map((m) => `mount ${m.path} -> ${m.containerPath} ${m.readOnly ? "ro" : "rw"}`),
      ].sort();
    }
  }
  return all;
}

for (
  const { name, nodes = [], links = {}, snapshot, file, args = [], expected } of fixture(
    "generic-device-plugin",
  )
) {
  test(`the answers are generic-device-plugin's own for: ${name}`, async () => {
    const host = new MemoryHost(snapshot && fixture(snapshot));
    for (const path of nodes) host.plug(path);
    for (const [path, target] of Object.entries(links)) host.link(path, target);
    const options = { domain: { type: "string" }, device: { type: "string", multiple: true } };
    const { domain, device: devices } = parseArgs({ args, options }).values;
    const config = loadConfig({
      file: file && { name: "f", text: file },
      domain,
      devices,
      env: {},
    });
    assert.deepEqual(config.warnings, []);
    assert.deepEqual(await answers(config, host), expected);
  });
}

test("globs are paired by position, in byte order, as far as limit allows", async () => {
  const host = () => hostWith("/dev/a2", "/dev/a10", "/dev/a3", "/dev/b0", "/dev/b1");
  const ids = async (limit) =>
    Object.keys(
      (await answers(
        flags(groups(`{ paths: [{ path: /dev/a* }, { path: " /dev//b* ", limit: ${limit} }] }`)),
        host(),
      ))[XX],
    );
  const units = ["0/dev/a10/dev/b0", "0/dev/a2/dev/b1", "0/dev/a3/dev/b0"].map(sha1);
  assert.deepEqual(await ids(2), units.toSorted());
  assert.deepEqual(await ids(0), units.slice(0, 2).sort());
});

test("equal groups collapse, all-optional groups need a match, and other types attach nothing", async () => {
  const config = flags(groups(
    "{ count: 2, paths: [{ path: /dev/a }] }",
    "{ paths: [{ path: /dev/a }] }",
    "{ paths: [{ path: /dev/x, optional: true }, { path: /dev/y, optional: true }] }",
    "{ paths: [{ path: /dev/b/, type: mount }] }",
  ));
  assert.deepEqual((await answers(config, hostWith("/dev/a", "/dev/b/0")))[XX], {
    [sha1("0/dev/a")]: ["node /dev/a -> /dev/a mrw"],
    [sha1("1/dev/a")]: ["node /dev/a -> /dev/a mrw"],
    [sha1("0/dev/b")]: [],
  });
  assert.match(config.warnings[0], /"mount" is not Device or Mount/);
});

test("unquoted hex IDs mean what was typed, in a file and in a flag", async () => {
  for (
    const typed of ["2838", "9302", "0403", "0658", "1e10", "04e8", "000F", "0x0403", '"0042"']
  ) {
    const product = typed.replace(/"|0x/g, "").toLowerCase();
    const device = groups(`{ usb: [{ vendor: 0bda, product: ${typed}, serial: 00000001 }] }`);
    for (const config of [flags(device), load(`devices: [${device}]`)]) {
      const host = usbTree(1, {
        number: 2,
        vendor: "0bda",
        product,
        serial: "00000001",
        ttys: [0],
      });
      assert.deepEqual((await answers(config, host))[XX], {
        [sha1(`0${busNode(2)}`)]: [`node ${busNode(2)} -> ${busNode(2)} rw`],
      });
    }
  }
});

test("all USB devices of a group are one unit, and groups are pooled", async () => {
  const config = flags(
    groups(
      "{ usb: [{ vendor: 0403, product: 6001 }] }",
      "{ usb: [{ vendor: 0409, product: 55aa }] }",
    ),
  );
  assert.deepEqual(
    Object.keys((await answers(config, fixture("base")))[XX]),
    [
      sha1(`0${[2, 3, 5, 6, 7, 8].map((n) => busNode(n)).join("")}`),
      sha1(`0${busNode(4)}`),
    ].sort(),
  );
});

test("one node may be in two resources, under a long link, a borrowed name or a thousand slots", async () => {
  const host = hostWith("/dev/dri/card1", "/dev/ttyUSB0", "/dev/net/tun");
  const byPath = "/dev/dri/by-path/pci-0000:03:00.0-card",
    byId = `/dev/serial/by-id/usb-${"V1.2_".repeat(20)}-if00-port0`;
  host.link(byPath, "../card1");
  host.link(byId, "../../ttyUSB0");
  const gpu =
    `groups: [{ count: 99, paths: [{ path: "/dev/dri/by-path/pci-0000:03:00.0-*", mountPath: /dev/dri/card0 }] }]`;
  const all = await answers(
    load(`---
domain: home
devices:
  - { name: gpu, ${gpu} }
  - { name: gpu-again, ${gpu} }
  - { name: stick, groups: [{ paths: [{ path: ${byId} }] }] }
  - { name: same-stick, groups: [{ paths: [{ path: /dev/ttyUSB0, mountPath: /dev/zwave }] }] }
  - { name: a-name-of-forty-characters-or-thereabouts, groups: [{ count: 1000, paths: [{ path: /dev/net/tun }] }] }
`),
    host,
  );
  assert.deepEqual(Object.values(all).map((ids) => Object.keys(ids).length), [1000, 99, 99, 1, 1]);
  assert.deepEqual(all["home/gpu"], all["home/gpu-again"]);
  assert.deepEqual(all["home/stick"], { [sha1(`0${byId}`)]: [`node ${byId} -> ${byId} mrw`] });
});

test("a flag beats the environment, which beats the file, and keys have no case", () => {
  const text =
    `Domain: file.io\nLOG-LEVEL: warn\nlisten: ":1"\nDevice: [{ Name: " xx ", GROUPS: [{ Paths: [{ path: /a, mountpath: /b }] }] }]`;
  const read = (inputs) => load(text, inputs);
  assert.equal(read().resources[0].source.groups[0].paths[0].mountPath, "/b");
  assert.deepEqual([read().resources[0].name, read().settings["log-level"], read().warnings], [
    "file.io/xx",
    "warn",
    [],
  ]);
  const env = { DOMAIN: "squat.ai", LISTEN: ":2", LOG_LEVEL: "all", PLUGIN_DIRECTORY: "/p" };
  assert.deepEqual(read({ env }).settings, {
    listen: ":2",
    "log-level": "all",
    "plugin-directory": "/p",
  });
  assert.equal(read({ env }).resources[0].name, "squat.ai/xx");
  assert.deepEqual(
    read({ env, domain: "flag.io", devices: ["name: yy"] }).resources.map((r) => r.name),
    ["flag.io/yy"],
  );
  assert.equal(flags("name: yy").settings.listen, ":8080");
});

test("what it ignores in silence earns a warning", () => {
  const { warnings } = flags(
    "{ name: xx, count: 5, groups: [{ paths: [{ path: /a, mountPth: /b }] }, { usb: [{ vendor: 1 }] }] }",
  );
  assert.equal(warnings.length, 3);
  assert.match(
    warnings.join("\n"),
    /#1:1:13: count is ignored here[^]*did you mean "mountPath"[^]*only product 0000/,
  );
});

test("a slip that would grant more is refused, as is what it refuses itself", () => {
  const path = (keys) => groups(`{ paths: [{ path: /a, ${keys} }] }`);
  for (
    const [device, cause] of [
      [path("permission: r"), /did you mean "permissions"/],
      [path("perms: r"), /did you mean "permissions"/],
      [path("type: Mount, read_only: true"), /did you mean "readOnly"/],
      [path("readOnly: true"), /leaves a Device writable/],
      [path("type: Mount, permissions: r"), /leaves a Mount writable/],
      [path("permissions: read"), /letters from "rwm"/],
      [groups("{ permissions: r, paths: [{ path: /a }] }"), /belongs in an entry of paths/],
      [groups("{ usb: [{ vendor: 1, product: 2, serail: A }] }"), /did you mean "serial"/],
      [groups("{ paths: [{ path: /a }], usb: [{ vendor: 1 }] }"), /not both/],
      [groups("{ count: 1000000, paths: [{ path: /a }] }"), /from 0 to 76000/],
      ["name: X", /lower-case/],
    ]
  ) assert.throws(() => flags(device), cause);
  assert.throws(() => load("devices:\n#  - name: xx\n"), /At least one device/);
});

test("its metric names are kept, and no metric names a device or a pod", async () => {
  await using rig = await startRig(
    flags(groups("{ count: 2, usb: [{ vendor: 0403, product: 6001, serial: FTA00001 }] }")),
    fixture("base"),
  );
  await rig.admit(XX);
  await rig.kubelet.restart();
  await rig.settle();
  const text = renderMetrics({
    version: "1",
    daemon: rig.daemon,
    reloads: { ok: 0, failed: 0, current: true },
    memory: { rss: 1, heapUsed: 1 },
  });
  for (const line of ["devices 2", "allocations_total 1", "restarts_total 1"]) {
    assert.ok(
      text.includes(`\ngeneric_device_plugin_${line.replace(" ", `{resource="${XX}"} `)}\n`),
      line,
    );
  }
  assert.doesNotMatch(text, /FTA|pod-1/);
});

test("a later group replaces only as many IDs as it has shares", async () => {
  const config = flags(
    groups(
      "{ count: 3, paths: [{ path: /a, permissions: r }] }",
      "{ paths: [{ path: /a, mountPath: /b }] }",
    ),
  );
  assert.deepEqual((await answers(config, hostWith("/a")))[XX], {
    [sha1("0/a")]: ["node /a -> /b mrw"],
    [sha1("1/a")]: ["node /a -> /a r"],
    [sha1("2/a")]: ["node /a -> /a r"],
  });
});

test("a blank serial matches nothing, and five digits are decimal", async () => {
  const count = async (keys) =>
    Object.keys(
      (await answers(flags(groups(`{ usb: [{ vendor: 0403, ${keys} }] }`)), fixture("base")))[XX],
    ).length;
  assert.deepEqual([await count('product: 6001, serial: " "'), await count("product: 24577")], [
    0,
    1,
  ]);
});

test("YAML that only Go's parsers take is read, and harmless extra keys only warn", () => {
  const { resources, warnings } = load(`devices:
  - name: "xx"#comment
    params: y
    serial-port: x
    groups: [{
      "readOnly": false, "paths": [{ "path": "/a" }]
    }]
`);
  assert.deepEqual([resources[0].source.groups[0].paths[0].pattern, warnings.length], ["/a", 3]);
  assert.throws(
    () => flags(groups("{ paths: [{ path: /a, type: Mount, ro: true }] }")),
    /did you mean "readOnly"/,
  );
});

test("an empty serial or empty permissions, which grant the most, earn a warning", () => {
  const { warnings } = load(`devices:
  - name: xx
    groups:
      - usb: [{ vendor: 0403, product: 6001, serial: "" }]
      - paths:
          - path: /dev/a
            permissions:
`);
  assert.match(
    warnings.join("\n"),
    /^c.yaml:4:\d+: An empty serial.*\nc.yaml:7:\d+: Empty permissions grant "mrw"$/,
  );
});

test("lost devices linger by ID when groups come to share fewer IDs", async () => {
  const config = flags(groups(
    "{ count: 5, paths: [{ path: /dev/a }] }",
    "{ count: 2, paths: [{ path: /dev/a }, { path: /dev/b, optional: true }] }",
  ));
  await using rig = await startRig(config, hostWith("/dev/a"));
  const counts = () => [rig.view(XX).allocatable, rig.view(XX).capacity];
  assert.deepEqual(counts(), [5, 5]);
  rig.host.plug("/dev/b");
  await rig.settle();
  assert.deepEqual(counts(), [7, 7]);
  rig.host.unplug("/dev/b");
  await rig.settle();
  assert.deepEqual(counts(), [5, 7]);
});
