import assert from "node:assert/strict";
import { test } from "node:test";
import { ociRuntimeOf } from "../../src/follow/oci_runtime.ts";
import { formatRule } from "../../src/follow/rules.ts";
import { readStarted } from "../../src/follow/started.ts";
import { infoOf, SECRET } from "../support/containers.ts";

function read(edit = () => {}, { container, ...surroundings } = {}) {
  const info = infoOf("abc");
  edit(info.runtimeSpec);
  return readStarted({ id: "abc", pod: "p", container: "c", ...container }, info, {
    ...{ ociRuntime: "runc", variables: new Set(["NODEPLUG_A"]), pathsByResource: new Map() },
    ...surroundings,
  });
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

test("of a pod's variables, only the paths of its nodes in nodeplug's own are kept", () => {
  const paths = ["/dev/x", "/dev/x", ...Array.from({ length: 1000 }, (_, i) => `/dev/none${i}`)];
  const { named } = read(({ process: { env }, linux }) => {
    linux.devices.push({ path: "/dev/x", type: "c", major: 200, minor: 0 });
    for (const name of ["A", "B"]) env.push(`NODEPLUG_${name}=${JSON.stringify([{ paths }])}`);
  });
  assert.deepEqual([...named], [["NODEPLUG_A", ["/dev/x"]]]);
});

test("a container that has no list of its own is left alone, and its account is not quoted", () => {
  const cases = [
    [/privileged/, ({ linux }) => linux.resources.devices = [{ allow: true, access: "rwm" }]],
    [/privileged/, ({ linux }) => linux.resources.devices.push({ allow: true, type: "a" })],
    [/does not describe/, (spec) => spec.linux = SECRET],
  ];
  for (const [reason, edit] of cases) {
    assert.throws(() => read(edit), reason);
    assert.throws(() => read(edit), (error) => !error.cause && !error.message.includes(SECRET));
  }
});

test("an obstacle has a reason, and says how much nodeplug can still do", () => {
  const denyOne = ({ linux }) =>
    linux.resources.devices.push({ allow: false, type: "c", major: 1 });
  const virtualMachine = { container: { pod: "virt-launcher-vm-x", container: "compute" } };
  const cases = [
    ["rules", /user namespace/, ({ linux }) => linux.namespaces.push({ type: "user" })],
    ["rules", /a volume/, ({ mounts }) => mounts.push({ destination: "/dev/", type: "bind" })],
    ["revoking", /plain list/, denyOne],
    ["revoking", /OCI hook/, (spec) => spec.hooks = { prestart: [{ path: "/usr/bin/hook" }] }],
    ["revoking", /"wrapper"/, undefined, { ociRuntime: "wrapper" }],
    ["revoking", /does not say/, undefined, { ociRuntime: undefined }],
    ["revoking", /KubeVirt/, undefined, virtualMachine],
  ];
  for (const [allows, reason, ...how] of cases) {
    const { obstacle } = read(...how);
    assert.match(obstacle.reason, reason);
    assert.equal(obstacle.allows, allows);
  }
  assert.equal(read(undefined, { ociRuntime: "crun" }).obstacle, undefined);
});

test("containerd's account names the OCI runtime", async () => {
  const nameFor = (more) => ociRuntimeOf({ ...infoOf("abc"), ...more }, {});
  assert.equal(await nameFor({}), "runc");
  assert.equal(await nameFor({ runtimeOptions: { binary_name: "/usr/bin/crun" } }), "crun");
  assert.equal(await nameFor({ runtimeType: "io.containerd.kata.v2" }), "io.containerd.kata.v2");
});

test("under CRI-O the sandbox's handler names it, by way of CRI-O's config if that is told", async () => {
  const nameFor = (handler, crio) =>
    ociRuntimeOf({ sandboxID: "s" }, {
      sandboxInfo: () =>
        Promise.resolve({
          runtimeSpec: { annotations: { "io.kubernetes.cri-o.RuntimeHandler": handler } },
        }),
      config: () => Promise.resolve({ crio }),
    });
  const Runtimes = {
    crun: { RuntimePath: "/usr/bin/crio-crun" },
    fast: { RuntimePath: "/usr/libexec/crio/runc" },
    runc: { RuntimePath: "/usr/bin/nvidia-container-runtime" },
  };
  const crio = { DefaultRuntime: "crun", Runtimes };
  assert.equal(await nameFor("", crio), "crun");
  assert.equal(await nameFor("fast", crio), "runc");
  assert.equal(await nameFor("runc", crio), "nvidia-container-runtime");
  assert.equal(await nameFor("unheard-of", crio), undefined);
  assert.equal(await nameFor(undefined, crio), undefined);
  assert.equal(await nameFor("runc", undefined), "runc");
  assert.equal(await nameFor("", undefined), undefined);
});
