import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { parseFlags } from "../../src/cli/command.ts";
import { serve } from "../../src/cli/serve.ts";
import { loadAnyConfig } from "../../src/config/load.ts";
import { literalPrefix, Regexes } from "../../src/config/regexes.ts";
import { attempt } from "../../src/core/errors.ts";

const load = (text, inputs) =>
  loadAnyConfig({ file: { name: "c.yaml", text }, env: {}, ...inputs });
const rule = (pattern) => `- { devicematch: ${JSON.stringify(pattern)}, nummaxdevices: 1 }\n`;

test("a count is read as Go's YAML parser reads it", async () => {
  const counts = { 20: 20, "010": 8, "08": 8, "0x10": 16, "0b11": 3, "1_0": 10, "+2": 2, 2.9: 2 };
  for (const [typed, count] of Object.entries({ ...counts, "1e2": 100, "~": 0 })) {
    const { rules } = await load(`- { devicematch: a, nummaxdevices: ${typed} }`);
    assert.equal(rules.list[0].count, count, typed);
  }
  for (const typed of ["-1", "many", "true", "[1]", "76001", ".inf", "''"]) {
    const text = `- { devicematch: a, nummaxdevices: ${typed} }`;
    await assert.rejects(load(text), /c.yaml:1:\d+: nummaxdevices: expected a whole/, typed);
  }
});

test("what it lets pass is taken alike, with a warning", async () => {
  for (
    const [text, pattern, count, warning] of [
      ["- { deviceMatch: a, nummaxdevices: 1 }", "", 1, /did you mean "devicematch"/],
      ["- { devicematch: , nummaxdevices: 1 }", "", 1, /matches all of \/dev/],
      ["- { devicematch: a, NumMaxDevices: 1 }", "a", 0, /have no devices/],
      ["- { devicematch: 010, nummaxdevices: 1, x: y }", "010", 1, /1:41: Unknown key "x"/],
      ["- { devicematch: a, devicematch: b, nummaxdevices: 1 }", "b", 1, /the last one counts/],
      [`${rule("a")}-\n`, "", 0, /matches all of \/dev/],
    ]
  ) {
    const { rules, warnings } = await load(text), last = rules.list.at(-1);
    assert.deepEqual([last.pattern, last.count], [pattern, count], text);
    assert.match(warnings.join("\n"), warning);
  }
});

test("nvidia-gpu is refused by name, and only that exact value", async () => {
  await assert.rejects(load(rule("a") + rule("nvidia-gpu")), /c.yaml:2:18: .*"nvidia-gpu" is not/);
  assert.equal((await load(rule("^nvidia-gpu"))).rules.list.length, 1);
});

test("patterns have Go's syntax, and match anywhere", async () => {
  const patterns = ["(?i)TTY", "[[:digit:]]\\z", "^\\Qa.b", "(?P<n>usb)/", "(a+)+$"];
  const { rules } = await load(patterns.map(rule).join(""));
  const paths = ["xtty0", "a.b", "axb", "bus/usb/x", `${"a".repeat(250)}!`];
  assert.deepEqual(paths.map(rules.matching), [[0, 1], [2], [], [3], []]);
});

test("a pattern that is malformed or too costly is refused at its place", async () => {
  for (
    const [text, reason] of [
      [rule("*"), /c.yaml:1:18: devicematch: cannot use "\*": missing argument/],
      [rule("(?=a)"), /unsupported Perl syntax/],
      [rule("(a)\\1"), /invalid escape/],
      [rule("(a{1000}){1000}"), /invalid repeat count/],
      [rule("a".repeat(1001)), /longer than 1000/],
      [rule(`(${"a".repeat(900)}){1000}`), /counted repeats/],
      [rule("(.?){600}").repeat(2), /c.yaml:2:18: .*more than 1000 of/],
      [rule(".{1000}").repeat(11), /patterns pass 10000/],
      [rule(`(?i)${"[B-\\x{1e942}]".repeat(50)}`), /patterns pass 10000/],
    ]
  ) await assert.rejects(load(text), reason);
});

test("every match of a pattern begins with its literal prefix", () => {
  assert.equal(literalPrefix("^ttyUSB[0-9]*$"), "ttyUSB");
  const text = (...parts) => fc.string({ unit: fc.constantFrom(...parts), maxLength: 5 });
  const pieces = [..."aab/*?|$.^", "{0}", "(?i)", "\\Q\\E", "[ab]", "(a)"];
  fc.assert(
    fc.property(text(...pieces), fc.array(text(..."abA/")), (rest, paths) => {
      const regexes = new Regexes(), pattern = `^${rest}`;
      fc.pre(attempt(() => (regexes.add(pattern), true)) === true);
      return paths.filter((path) => regexes.matching(path).length > 0)
        .every((path) => path.startsWith(literalPrefix(pattern)));
    }),
    { numRuns: 2000 },
  );
});

test("names keep their case, with one _ for each other character", async () => {
  assert.equal((await load(rule("a"))).rules.nameOf("A/b.c-é😀d"), "smarter-devices/A_b_c-__d");
  assert.equal((await load(rule("a"), { domain: "t.io" })).rules.nameOf("a"), "t.io/a");
});

test("glog's flags are taken and ignored", () => {
  const args = "-logtostderr=true -v=0 -v 2 -alsologtostderr -log_dir /x -config c".split(" ");
  assert.deepEqual({ ...parseFlags(args, serve).flags }, { config: "c" });
  assert.throws(() => parseFlags(["-v"], serve), /Unknown flag "--v"/);
  assert.throws(() => parseFlags(["-v=0"], { flags: {} }), /Unknown flag "--v"/);
});
