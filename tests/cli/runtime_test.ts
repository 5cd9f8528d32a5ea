import assert from "node:assert/strict";
import { test } from "node:test";
import { isOnCriO } from "../../src/cli/runtime.ts";

const MARK = "/run/.containerenv", CRI_O = "/run/crio/crio.sock";
const CONTAINERD = "/run/containerd/containerd.sock";
const POD = { KUBERNETES_SERVICE_HOST: "10.96.0.1" }, HOST = {};

const CASES = {
  "a pod of CRI-O": [POD, [MARK], true],
  "a pod of containerd": [POD, [], false],
  "a host with CRI-O": [HOST, [CRI_O], true],
  "a host with containerd": [HOST, [CONTAINERD], false],
  "a host where both listen": [HOST, [CRI_O, CONTAINERD], false],
  "a node that is a Podman container": [HOST, [MARK, CONTAINERD], false],
};

for (const [name, [env, files, expected]] of Object.entries(CASES)) {
  test(`${name} is ${expected ? "" : "not "}taken for CRI-O`, () => {
    assert.equal(isOnCriO({ env, exists: (path) => files.includes(path) }), expected);
  });
}
