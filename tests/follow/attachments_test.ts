import assert from "node:assert/strict";
import { test } from "node:test";
import { setDenial, setProgram } from "../../src/follow/attachments.ts";
import { denialFor, programFor } from "../../src/follow/program.ts";
import { parseRule } from "../../src/follow/rules.ts";

const RULES = [parseRule("c 188:1 rw")], OURS = programFor(RULES).name;

/** A cgroup v2 with programs of these names. It must never be without one, as it would allow all. */
function cgroupWith(...names) {
  let ids = 0, attached = names.map((name) => ({ id: ++ids, name }));
  const without = (gone) => attached.filter(({ id }) => id !== gone?.id);
  return {
    names: () => attached.map(({ name }) => name),
    list: () => attached,
    attach: ({ name }, replaced) => attached = [...without(replaced), { id: ++ids, name }],
    detach(gone) {
      attached = without(gone);
      assert.notEqual(attached.length, 0);
    },
  };
}

for (const [systemd, name] of [["251 and later", "sd_devices"], ["before 251", ""]]) {
  test(`the program that systemd ${systemd} adds when it is told is no reason to tell it again`, () => {
    const scope = cgroupWith("", name);
    assert.equal(setProgram([scope], RULES), true);
    scope.attach({ name });
    assert.equal(setProgram([scope], RULES), false);
    assert.deepEqual(scope.names(), [OURS]);
  });
}

test("a program that a runtime has put in the place of nodeplug's is, at either level", () => {
  const levels = [cgroupWith(OURS), cgroupWith("")];
  assert.equal(setProgram(levels, RULES), true);
  assert.deepEqual(levels.map(({ names }) => names()), [[OURS], [OURS]]);
});

test("a program that goes between the list and the swap is no failure", () => {
  const scope = cgroupWith("sd_devices", ""), { attach } = scope;
  scope.attach = (_, replaced) => {
    scope.attach = attach;
    scope.detach(replaced);
    throw Object.assign(new Error("ENOENT from bpf"), { code: "ENOENT" });
  };
  assert.equal(setProgram([scope], RULES), true);
  assert.deepEqual(scope.names(), [OURS]);
});

test("a cgroup with another's program, or with none, is left as it is", () => {
  const shared = cgroupWith("", "guard");
  assert.throws(() => setProgram([shared], RULES), /another's program, "guard"/);
  assert.deepEqual(shared.names(), ["", "guard"]);
  assert.throws(() => setProgram([cgroupWith()], RULES), /allows every device/);
  const denying = cgroupWith(denialFor(RULES).name);
  assert.throws(() => setProgram([denying], RULES), /allows every device/);
});

test("a denial goes beside the other programs, replaces the last denial, and goes again", () => {
  const cgroup = cgroupWith("", "guard");
  for (const revoked of [RULES, RULES, [parseRule("c 188:2 rw")]]) {
    setDenial(cgroup, revoked);
    assert.deepEqual(cgroup.names(), ["", "guard", denialFor(revoked).name]);
  }
  setDenial(cgroup, []);
  assert.deepEqual(cgroup.names(), ["", "guard"]);
});
