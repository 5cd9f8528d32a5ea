import assert from "node:assert/strict";
import process from "node:process";
import { test } from "node:test";
import { chartConfigFor } from "../../src/cli/chart_config.ts";
import { NodeSet } from "../../src/config/node_set.ts";
import { findShadows } from "../../src/config/shadows.ts";
import { readProgram } from "../../src/hooks/program.ts";
import { assertHeldThenFree, hostWith, load, startRig } from "../support/rig.ts";

/** A config whose resource `r` has these variants, the first of them on line 4. */
const variants = (...list) =>
  `domain: t.io\nresources:\n  r:\n${list.map((keys) => `    - { ${keys} }\n`).join("")}`;
const on = (text, NODE_NAME, more) => load(text, { env: { NODE_NAME }, ...more });
const paths = ({ resources }) => resources.map(({ source }) => source.paths[0].pattern).join();

test("a node uses the first variant that fits it", () => {
  const text = variants(
    'path: /dev/a, onNodes: [pi-*, "!pi-0"]',
    "path: /dev/b, onNodes: [pi-*, nuc]",
    "path: /dev/c",
  );
  assert.deepEqual(
    ["pi-1", " PI-1 ", "pi-0", "nuc", "other"].map((node) => paths(on(text, node))),
    ["/dev/a", "/dev/a", "/dev/b", "/dev/b", "/dev/c"],
  );
  const { skipped } = on(variants("path: /dev/a, onNodes: a", "path: /dev/b, onNodes: b"), "c");
  assert.match(skipped[0].reason, /"c", is not in the onNodes of any variant \(a, b\)/);
});

test("! leaves nodes out in any order, and alone it starts from every node", () => {
  const fitting = (globs) =>
    ["pi-0", "pi-1", "nuc"].filter((node) =>
      paths(on(variants(`path: /dev/a, onNodes: ${globs}`), node))
    ).join();
  assert.equal(fitting('["!pi-0", pi-*]'), "pi-1");
  assert.equal(fitting('"!PI-0"'), "pi-1,nuc");
  assert.equal(fitting('["! pi-0", "!n*"]'), "pi-1");
  assert.equal(fitting('"!pi-[!0]"'), "pi-0,nuc");
  assert.throws(() => fitting('"!"'), /4:32: onNodes: expected a node's name/);
});

test("with no NODE_NAME, a resource is served only if its first variant is for every node", () => {
  for (const name of [undefined, "", " "]) {
    for (const globs of ["pi-*", '"!pi-0"']) {
      const config = on(variants(`path: /dev/a, onNodes: ${globs}`, "path: /dev/b"), name);
      assert.deepEqual(config.resources, []);
      assert.match(config.skipped[0].reason, /NODE_NAME is not set/);
    }
    assert.equal(paths(on(variants("path: /dev/a", "path: /dev/b, onNodes: b"), name)), "/dev/a");
  }
});

test("an unquoted ! is refused with its position and the fix", () => {
  const forms = ["!pi-0", "! pi-0", "[pi-*, !pi-0]", "[!pi-[01]]", "![a, b]", '!"a"', "! [a]"];
  for (const form of forms) {
    assert.throws(
      () => on(variants(`path: /dev/a, onNodes: ${form}`), "pi-0"),
      /^[^\n]*c\.yaml:4:\d+: [^\n]*quote text that starts with ![^\n]*$/,
      form,
    );
  }
});

test("every variant is checked on every node, and they must agree on dra", () => {
  const refuses = (text, why) => assert.throws(() => on(text, "a"), why);
  const first = "path: /dev/a, onNodes: a";
  refuses(variants(first, "path: /dev/b, cuont: 2"), /5:23: Unknown key "cuont"/);
  refuses(variants(first, "count: 2"), /5:7: A resource needs one of/);
  refuses(variants(first, "path: /dev/b, dra: true"), /5:23: .* t.io\/r must agree on dra/);
  refuses(variants(`${first}, dra: true`, "path: /dev/b"), /5:7: .* must agree on dra/);
  refuses("resources: { t.io/r: [] }", /1:22: t.io\/r: the list is empty/);
  refuses("resources: { t.io/r: [/dev/a] }", /1:23: expected a mapping/);
  assert.equal(paths(on(variants(`${first}, dra: false`, "path: /dev/b"), "b")), "/dev/b");
});

test("validation warns of a variant that no node uses", () => {
  const CASES = [
    [true, "", "a"],
    [true, "pi-*", "[pi-1, pi-2*]"],
    [true, "pi-*", '"!pi-*"', ""],
    [true, '[pi-*, "!pi-0"]', "pi-1*"],
    [true, '[pi-0, "!pi-*"]'],
    [false, '[pi-*, "!pi-0"]', "pi-*"],
    [false, "pi-1", "pi-*", ""],
    [false, '"!a"', ""],
  ];
  for (const [isUnused, ...all] of CASES) {
    const text = variants(...all.map((globs) => `path: /dev/a, ${globs && `onNodes: ${globs}`}`));
    const { warnings } = load(text, { anyNode: true });
    assert.deepEqual(
      warnings.map((line) => /^c.yaml:(\d+):.*(never used|fits no node)/.exec(line)?.[1]),
      isUnused ? [String(3 + all.length)] : [],
      text,
    );
  }
});

test("what is said of sets of nodes from their globs holds for every name", () => {
  const globs = ["a", "ab", "b", "a*", "ab*", "*b", "?", "*"];
  const names = ["a", "b", "c", "aa", "ab", "ba", "bb", "aba", "abb", "cab"];
  const sets = [
    ...globs.flatMap((glob) => [[glob], [`!${glob}`]]),
    ...globs.flatMap((glob) => globs.map((hole) => [glob, `!${hole}`])),
  ].map((list) => new NodeSet(list));
  let claims = 0;
  for (const one of sets) {
    const own = names.filter((name) => one.has(name));
    for (const other of sets) {
      if (one.isApartFrom(other)) assert.ok(++claims && !own.some((name) => other.has(name)));
      for (const third of sets.slice(0, 16)) {
        if (!one.isWithin([other, third])) continue;
        assert.ok(++claims && own.every((name) => other.has(name) || third.has(name)));
      }
    }
  }
  assert.ok(claims > 1000);
});

test("a shadow is reported for the variant that has it, and only on nodes that have both", () => {
  const a = (globs) => `{ path: /dev/a, ${globs ? `onNodes: ${globs}` : ""} }`;
  const b = (globs) => a(globs).replace("/dev/a", "/dev/b");
  const CASES = [
    ["t.io/later", [a('"!pi-0"')], [a("pi-1")]],
    ["t.io/later", [a("pi-*"), a()], [a()]],
    ["t.io/later", [b("nuc"), a()], [a("pi-*")]],
    ["Variant 2 of t.io/later", [a()], [b("pi-*"), a()]],
    ["Variant 2 of t.io/later", [b("pi-*"), a()], [a("pi-*"), a()]],
    ["", [a('"!pi-0"')], [a("pi-*")]],
    ["", [b("pi-0"), a()], [a("pi-*")]],
    ["", [a("pi-*")], [a('"!pi-*"')]],
    ["", [b()], [a("pi-*"), a()]],
  ];
  for (const [shadowed, first, later] of CASES) {
    const text = `domain: t.io\nresources:\n  first: [${first}]\n  later: [${later}]`;
    const found = findShadows(load(text, { anyNode: true }));
    assert.equal(found.map((line) => line.split(" can never")[0]).join(), shadowed, text);
  }
});

test("the limit on IDs counts one variant of each resource", () => {
  const big = (keys) => `path: /dev/a, count: 40000, ${keys}`;
  const check = (text) => load(text, { anyNode: true });
  assert.equal(check(variants(big("onNodes: a"), big(""))).resources.length, 1);
  const two = (first, second) => `${variants(...first)}  s: { ${big(second)} }`;
  check(two([big("onNodes: a*")], 'onNodes: "!a*"'));
  assert.throws(() => check(two(["path: /dev/a, onNodes: a", big("")], "")), /counts add up/);
});

test("x- keys are ignored, hold anchors, and do not decide the format", () => {
  const text = `x-devices: &pis [pi-*, "!pi-0"]
x-base: &base { path: /dev/a, count: 2, onNodes: *pis }
x-anything: [{ devicematch: 1 }]
domain: t.io
resources:
  r: [*base, { count: 3, <<: *base, onNodes: nuc }]`;
  const counts = (node) => on(text, node).resources.map(({ source }) => source.count);
  assert.deepEqual(["pi-1", "nuc", "pi-0"].map(counts), [[2], [3], []]);
  assert.deepEqual(load(text, { anyNode: true }).warnings, []);
  assert.throws(() => load(text.replace("count: 2", "count: x")), /^[^\n]*2:38: count: [^\n]*$/);
  assert.throws(() => load("resources: { t.io/r: { path: /dev/a, x-a: 1 } }"), /Unknown key "x-a"/);
  const generic = load(
    "x-g: &g [{ paths: [{ path: /dev/a }] }]\ndevices: [{ name: ab, groups: *g }]",
  );
  assert.deepEqual([generic.resources[0].name, generic.warnings], ["devic.es/ab", []]);
});

test("a program's keys go to each of a file's variants, and never through an alias to another resource", () => {
  const { config: program } = readProgram({
    domain: "t.io",
    resources: { r: { path: "/dev/a", udev: true }, s: { path: "/dev/b" } },
  });
  const text = `x-two: &two { count: 2 }
resources: { r: [{ path: /dev/c, onNodes: c }, *two], s: *two }`;
  assert.equal(paths(on(text, "a", { program })), "/dev/a,/dev/b");
  assert.equal(paths(on(text, "c", { program })), "/dev/c,/dev/b");
  assert.throws(() => on(text.replace("onNodes", "on"), "a", { program }), /2:34: Unknown key/);

  process.env.NODEPLUG_CHART_CONFIG = "c.yaml";
  const chart = chartConfigFor(program);
  delete process.env.NODEPLUG_CHART_CONFIG;
  const check = (text) => chart.check(text, { config: on(text, "a", { program }) });
  assert.throws(() => check(text), /r: \{ udev: true \}/);
  assert.throws(() => check(text.replace("onNodes", "udev: false, onNodes")), /udev: true/);
  check(text.replace("onNodes", "udev: true, onNodes"));
});

test("a pod keeps its hardware when an edit moves its node to another variant", async () => {
  const text = (node) =>
    variants(`path: /dev/a, onNodes: ${node}`, "path: /dev/b") +
    `  s: { path: /dev/a, onNodes: "!${node}" }`;
  await using rig = await startRig(on(text("here"), "here"), hostWith("/dev/a", "/dev/b"));
  const pod = await rig.admit("r"), before = rig.inside(pod);
  await rig.configure(on(text("there"), "here"));
  assert.deepEqual(await rig.restart(pod), before);
  assert.deepEqual(Object.keys(rig.inside(await rig.admit("r"))), ["/dev/b"]);
  await assertHeldThenFree(rig, pod, "s");
});

test("a file that misspells a program's resource is told which was meant", () => {
  const { config: program } = readProgram({
    domain: "t.io",
    resources: { board: { path: "/dev/a" } },
  });
  assert.throws(
    () => load("resources: { bord: { dra: true } }", { program }),
    /did you mean "board"/,
  );
  assert.equal(load("resources: { boards: { path: /dev/b } }", { program }).resources.length, 2);
});
