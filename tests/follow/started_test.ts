import assert from "node:assert/strict";
import { test } from "node:test";
import { formatRule } from "../../src/follow/rules.ts";
import { readStarted } from "../../src/follow/started.ts";
import { infoOf, SECRET } from "../support/containers.ts";

function read(edit = () => {}, container = {}) {
  const info = infoOf("abc");
  edit(info.runtimeSpec, info);
  return readStarted({ id: "abc", pod: "p", container: "c", ...container }, JSON.stringify(info));
}

test("a cgroup is found with either driver", () => {
  const at = (cgroupsPath) => {
    const { cgroup, unit } = read(({ linux }) => linux.cgroupsPath = cgroupsPath);
    return [cgroup, unit];
  };
  assert.deepEqual(at("/kubepods/pod1/abc"), ["/kubepods/pod1/abc", undefined]);
  assert.deepEqual(at("k-b-pod1_2.slice:crio:abc"), [
    "/k.slice/k-b.slice/k-b-pod1_2.slice/crio-abc.scope",
    "crio-abc.scope",
  ]);
  for (const path of ["/kubepods/../abc", "/kubepods", "kubepods/abc", ""]) {
    assert.throws(() => at(path), /not one of its own/);
  }
});

test("wildcards are read in each spelling, and nothing of the pod's is kept", () => {
  const started = read(({ linux }) =>
    linux.resources.devices.push(
      { allow: true, type: "c", major: 136, access: "rwm" },
      { allow: true, type: "b", major: 8, minor: -1, access: "r" },
      { allow: true, major: 7, minor: 0, access: "w" },
    )
  );
  assert.deepEqual(started.rules.map(formatRule), ["c 136:* rwm", "b 8:* r", "c 7:0 w", "b 7:0 w"]);
  assert.ok(!JSON.stringify([started, [...started.named]]).includes(SECRET));
});

const LEFT_ALONE = [
  [/privileged/, ({ linux }) => linux.resources.devices = [{ allow: true, access: "rwm" }]],
  [/privileged/, ({ linux }) => linux.resources.devices.push({ allow: true, type: "a" })],
  [
    /plain list/,
    ({ linux }) => linux.resources.devices.push({ allow: false, type: "c", major: 1 }),
  ],
  [/user namespace/, ({ linux }) => linux.namespaces.push({ type: "user" })],
  [/OCI hook/, (spec) => spec.hooks = { prestart: [{ path: "/usr/bin/hook" }] }],
  [/a volume/, ({ mounts }) => mounts.push({ destination: "/dev/", type: "bind" })],
  [/"io.containerd.kata.v2"/, (_, info) => info.runtimeType = "io.containerd.kata.v2"],
  [/"wrapper"/, (_, info) => info.runtimeOptions = { binary_name: "/usr/bin/wrapper" }],
  [/KubeVirt/, () => {}, { pod: "virt-launcher-vm-x", container: "compute" }],
  [/does not describe/, (spec) => delete spec.linux],
];

test("a container that something else may have given devices is left alone, with the reason", () => {
  for (const [reason, ...how] of LEFT_ALONE) assert.throws(() => read(...how), reason);
  read((_, info) => info.runtimeOptions = { binary_name: "/usr/bin/crun" });
  read((_, info) => delete info.runtimeType);
});

test("a broken account is not quoted", () => {
  assert.throws(
    () => readStarted({ id: "abc" }, `{"env": ${SECRET}`),
    (error) => !error.cause && !error.message.includes(SECRET),
  );
});
