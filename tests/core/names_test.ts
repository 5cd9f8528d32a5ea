import fc from "fast-check";
import assert from "node:assert/strict";
import { test } from "node:test";
import { parseGlob } from "../../src/core/glob.ts";
import { deviceId, safeName } from "../../src/core/ids.ts";
import { deviceListProblem, resourceNameProblem } from "../../src/core/names.ts";

test("resourceNameProblem follows the kubelet's rules", () => {
  const good = ["a/b", "k8s.io/x", "example.com/A_b.c-d", `${"a".repeat(244)}/${"b".repeat(63)}`];
  for (const name of good) assert.equal(resourceNameProblem(name), undefined, name);
  const bad = ["x", "a/b/c", "/b", "a/", "A.com/b", "a..b/c", "a/-b", "notkubernetes.io/x"];
  for (const name of [...bad, "requests.a/b", `${"a".repeat(245)}/b`, `a/${"b".repeat(64)}`]) {
    assert.ok(resourceNameProblem(name), name);
  }
});

test("deviceListProblem refuses bad IDs and a list above 4 MiB", () => {
  assert.match(deviceListProblem([{ id: "" }]), /no ID/);
  assert.match(deviceListProblem([{ id: "é".repeat(32) }]), /longer than 63/);
  assert.match(deviceListProblem([{ id: "a" }, { id: "a" }]), /twice/);
  assert.match(deviceListProblem([{ id: "a", numa: [-2] }]), /NUMA/);
  const many = (n) => Array.from({ length: n }, (_, i) => ({ id: String(i).padStart(63, "0") }));
  assert.equal(deviceListProblem(many(53_773)), undefined);
  assert.match(deviceListProblem(many(53_774)), /4 MiB/);
});

test("deviceId keeps what is short, and never gives two texts one ID", () => {
  assert.equal(deviceId("/dev/fuse"), "/dev/fuse");
  assert.equal(deviceId("/dev/fuse", 7), "/dev/fuse#7");
  assert.equal(deviceId("/dev/fuse#7"), "/dev/fuse%237");
  const text = fc.tuple(
    fc.constantFrom("", "x".repeat(58)),
    fc.string({ unit: "binary", maxLength: 4 }),
  )
    .map((parts) => parts.join(""));
  const slot = fc.constantFrom(0, 1, 75_999);
  fc.assert(
    fc.property(text, slot, text, slot, (a, i, b, j) => {
      assert.match(deviceId(a, i), /^[!-~]{0,63}$/);
      assert.match(safeName(a), /^[A-Za-z0-9][A-Za-z0-9-]{0,52}$/);
      assert.equal(deviceId(a, i) === deviceId(b, j), a === b && i === j);
      assert.equal(safeName(a) === safeName(b), a === b);
    }),
    { seed: 1, numRuns: 500 },
  );
});

test("parseGlob matches as Go does", () => {
  const matches = (pattern, name) => parseGlob(pattern)[0](name);
  const yes = [["tty*", "tty"], ["*", ".x"], ["tty[1-9]", "tty3"], ["[^a]", "b"], ["[!a]", "!"]];
  for (const pair of [...yes, ["a\\*", "a*"], ["?", "é"], ["*a*b", "aab"], ["(a)*", "(a)"]]) {
    assert.ok(matches(...pair), pair.join(" "));
  }
  for (const pair of [["tty[1-9]", "tty10"], ["[^a]", "a"], ["?", ""], ["a.*", "ab"]]) {
    assert.ok(!matches(...pair), pair.join(" "));
  }
  assert.ok(!matches(`${"*a".repeat(50)}b`, "a".repeat(255)));
  for (const bad of ["tty[1-9", "[]", "[a-]", "x\\"]) {
    assert.throws(() => parseGlob(bad), SyntaxError);
  }
});
