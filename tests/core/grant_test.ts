import assert from "node:assert/strict";
import { test } from "node:test";
import { grantProblem, mergeGrants } from "../../src/core/grant.ts";

test("text is joined once, a list whole, and a replacement drops what came before", () => {
  const device = (serial) => ({
    env: { MODEL: "x1", SERIALS: [serial], NUMA: ["0"], MODE: serial },
  });
  assert.deepEqual(
    mergeGrants([device("a"), device("b"), { env: { MODE: { replace: "pair" } } }]).env,
    {
      MODEL: "x1",
      SERIALS: "a,b",
      NUMA: "0,0",
      MODE: "pair",
    },
  );
});

test("a grant that no runtime could deliver says why", () => {
  const cases = [
    [{ nodes: ["ttyUSB0"] }, /the device file "ttyUSB0" is not an absolute path/],
    [{ nodes: [{ containerPath: "/dev/a" }] }, /the device file "undefined"/],
    [{ nodes: [{ path: "/dev/a", containerPath: "a" }] }, /container path "a"/],
    [{ nodes: [{ path: "/dev/a", permissions: "rx" }] }, /permissions "rx" of "\/dev\/a"/],
    [{ mounts: [{ path: "" }] }, /the mount ""/],
    [{ env: { "A=B": "c" } }, /"A=B" cannot be a variable's name/],
    [{ env: { A: ["\0"] } }, /A has a NUL/],
    ...["gpu0", "a.b/c", "a.b=c", "1a/bb=c", "a/bb=c-", "a/b=c"].map((
      name,
    ) => [{ cdi: [name] }, /CDI name/]),
  ];
  for (const [grant, message] of cases) assert.match(grantProblem(grant), message);
  const sound = { nodes: ["/dev/a"], env: { "A-B": "" }, cdi: ["a.com/g_1=0:1", "a/bb=c"] };
  assert.equal(grantProblem(sound), undefined);
});
