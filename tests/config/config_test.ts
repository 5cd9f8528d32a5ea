import fc from "fast-check";
import assert from "node:assert/strict";
import { test } from "node:test";
import { parse } from "yaml";
import { Document } from "../../src/config/document.ts";
import { loadConfig } from "../../src/config/load.ts";
import { InputError } from "../../src/core/errors.ts";
import { hostWith, load, startRig } from "../support/rig.ts";

const CLEAN = `domain: t.io
resources:
  fuse: { path: /dev/fuse, count: 100 }
  capture:
    bundle:
      - /dev/snd/controlC0
      - { path: /dev/snd/timer, optional: true }
    env: { CARD: "0" }
  stick:
    usb: { vendor: "0bda", product: "1e10", serial: "00000001" }
    cdi: true
    owner: "1000:1000"
    mode: "0660"
  gpu: { vfio: { vendor: "10de", address: "0000:0a:00.0" } }
`;

const problems = (text, inputs) => {
  try {
    load(text, inputs);
  } catch (error) {
    assert.ok(error instanceof InputError, error.stack);
    return error.message;
  }
  assert.fail(`accepted: ${text.slice(0, 200)}`);
};
const read = (text) => JSON.parse(JSON.stringify(new Document("c.yaml", text).read()));
const resource = (keys) => `domain: t.io\nresources:\n  x: ${keys}\n`;

test("a config means the same however it was saved or its IDs are spelled", () => {
  const edits = [
    (text) => text.replaceAll('"', ""),
    (text) => text.replace("0bda", "0x0BDA").replace("1e10", "1E10").replace("10de", "0X10de"),
    (text) => text.replace("0bda", "bda").replace("0000:0a", "0A").replace("0660", "660"),
    (text) => text.replace("true", "Yes").replace("100 ", "1_00 "),
    (text) => text.replaceAll(": {", ":\t{").replaceAll(", ", ",\t"),
    (text) => `---\n# é\n${text}---\n`,
    (text) => JSON.stringify(parse(text.replace(/---\n$/, ""), { schema: "failsafe" }), null, "\t"),
    (text) => text.replaceAll("\n", " \r\n"),
    (text) => text.replace("\r\n", "\r"),
    (text) => `\ufeff${text}`,
  ];
  const clean = load(CLEAN);
  assert.deepEqual(clean.resources[2].source.selectors, [{
    vendor: ["0bda"],
    product: ["1e10"],
    serial: ["00000001"],
  }]);
  fc.assert(
    fc.property(fc.subarray(edits), (chosen) => {
      assert.deepEqual(load(chosen.reduce((text, edit) => edit(text), CLEAN)), clean);
    }),
    { seed: 5, numRuns: 150 },
  );
});

test("a closing bracket that is too far left changes no value", () => {
  const values = [
    ['|\n        {\n          "a": [\n          ]\n        }', '{\n  "a": [\n  ]\n}\n'],
    ["|- # c\n\n        ]\n        x\n        \t}", "\n]\nx\n\t}"],
    [">\n        {\n        }", "{ }\n"],
    ["|2\n         ]\n        }", " ]\n}\n"],
    ["a\n        ] b", "a ] b"],
    ["'{\n        }'", "{ }"],
    ["'{\n}'", "{ }"],
  ];
  for (const indent of ["", "    ", "    \t", "\t"]) {
    for (const [typed, value] of values) {
      const list = `[\n      &a /a # c\n${indent}]`;
      const text = `x:\n    a: ${list}\n    env:\n      J: ${typed}\n    b: ${list}#c\n    c: *a\n`;
      assert.deepEqual(read(text), { x: { a: ["/a"], env: { J: value }, b: ["/a"], c: "/a" } });
    }
  }
});

test("control characters stay as they were typed", () => {
  assert.deepEqual(read('# \0\na: "\x1b[0m"\nb: x\f\uffff\n'), { a: "\x1b[0m", b: "x\f\uffff" });
});

test("no text crashes the loader", () => {
  const samples = [
    CLEAN,
    "devices:\n  - name: xx\n    groups:\n      - count: 2\n        paths: [{ path: /dev/a, type: Mount, readOnly: true, permissions: r }]\n      - usb: [{ vendor: 1, product: 2 }]\n",
    "domain: a.b\nresources:\n  d:\n    sysfs: { name: [a], attributes: { b: c } }\n    exclude: [{ driver: d }]\n    nodes: [e]\n    with: [/f]\n    containerPath: { e: /g }\n",
    "- resourceName: a/b\n  vendorId: 10de\n  deviceId: [1]\n",
  ];
  const scraps = [
    ..."{}[]:,-#&*!|>'\"%?\n\t\0\\",
    "<<: ",
    "&a ",
    "*a",
    "!!int ",
    "!!binary ",
    "!!set ",
    "!!pairs ",
    "!!omap ",
    "!!timestamp ",
    "? ",
    "null",
    "__proto__",
    "constructor",
    "[a: b]",
    "{a: b}",
    "[]",
    "{}",
    "---\n",
    "\ud800",
  ];
  const cut = fc.tuple(fc.nat(500), fc.nat(12), fc.constantFrom("", ...scraps));
  const swap = fc.tuple(fc.nat(60), fc.constantFrom(...scraps));
  const mangled = fc.tuple(
    fc.constantFrom(...samples),
    fc.array(cut, { maxLength: 2 }),
    fc.array(swap, { maxLength: 2 }),
  )
    .map(([sample, cuts, swaps]) => {
      const words = sample.split(/("?[\w/.]+"?)/);
      for (const [at, scrap] of swaps) words[(at * 2 + 1) % (words.length - 1)] = scrap;
      return cuts.reduce(
        (text, [at, n, scrap]) =>
          text.slice(0, at % text.length) + scrap + text.slice(at % text.length + n),
        words.join(""),
      );
    });
  fc.assert(
    fc.property(
      fc.oneof({ arbitrary: mangled, weight: 8 }, fc.string({ unit: "binary" }), fc.json()),
      (text) => {
        try {
          load(text);
        } catch (error) {
          if (!(error instanceof InputError)) throw error;
          assert.match(error.message, /^c\.yaml:\d+:\d+: /);
        }
      },
    ),
    { seed: 6, numRuns: 3000 },
  );
});

test("every problem is listed at once, with its place and the nearest key", () => {
  const text = `domian: t.io
resources:
  t.io/a: { path: /dev/a, cuont: 2, permissions: rx }
  t.io/b:
    usb: { vendor: xyz, prodcut: 1 }
  t.io/c: { pth: /dev/c }
`;
  assert.deepEqual(problems(text).split("\n"), [
    'c.yaml:1:1: Unknown key "domian"; did you mean "domain"?',
    'c.yaml:3:27: Unknown key "cuont"; did you mean "count"?',
    'c.yaml:3:50: permissions: expected letters from "rwm", not "rx"',
    'c.yaml:5:20: vendor: expected four hex digits, not "xyz"',
    'c.yaml:5:25: Unknown key "prodcut"; did you mean "product"?',
    'c.yaml:6:13: Unknown key "pth"; did you mean "path"?',
  ]);
});

for (
  const [text, cause] of [
    ["", /empty/],
    ['// mine\n{\n  "domain": "t.io",\n  "resources": {}\n}', /1:1: A comment starts with #/],
    ["domain:\u00a0t.io\nresources: {}", /1:8: No-break spaces/],
    [resource("{ path: /dev/ttyUSB[01] }"), /^c.yaml:3:25: .*quote a value that has \[ or \{$/],
    [resource("{ path: !!pairs [a: b] }"), /3:23: Unknown key "a"/],
    [resource("{ path: /a, path: /b, cuont: 1 }"), /given twice\n.*cuont/],
    [resource(`{ path: "/${"{,".repeat(19_000)}" }`), /no braces/],
    [resource(`{ path: /a, onNodes: "${"[".repeat(200_000)}" }`), /a node's name/],
    [resource("{ path: /a, env: { constructor: x } }"), /cannot be named constructor/],
    [resource('{ path: /a, env: { A: "\\0" } }'), /NUL/],
    ["domain: t.io\nresources:\n", /2:1: resources: expected a mapping/],
    ["resources: { x: { path: /dev/x } }", /has no domain/],
    ["domain: Example.com\nresources: {}", /1:9: domain: .*lower-case/],
    ["resources: {}\n---\nresources: {}", /3:1: .*one YAML document/],
    ["domain: t.io\nresources:\n\tx: {}", /3:1: Tabs/],
    [resource("{ path: /a }\n  x: { path: /b }"), /4:3: The key "x" is given twice/],
    [resource("{ path: /a }\n  t.io/x: { path: /b }"), /t.io\/x is given twice/],
    [resource("{ path: /a }\n  a b: { path: /b }"), /Cannot name a resource "a b"/],
    [resource("{ count: 2 }"), /needs one of path, bundle/],
    [resource("{ path: /a, usb: { vendor: 1 } }"), /path or usb, not both/],
    [resource("{ usb: {} }"), /3:13: usb: an empty selector/],
    [resource("{ usb: { vendor: 1, serial: } }"), /serial: expected text, but it is empty/],
    [resource("{ usb: { vendor: 10c4:ea60 } }"), /four hex digits/],
    [resource("{ usb: [] }"), /the list is empty/],
    [resource("{ path: dev/a }"), /an absolute path/],
    [resource("{ path: '/dev/tty[1-' }"), /unfinished/],
    [resource("{ path: '/dev/tty{USB,ACM}*' }"), /no braces/],
    [resource("{ path: /a, containerPath: '/dev/{n}' }"), /is not \{index\}/],
    [resource("{ usb: { vendor: 1 }, containerPath: /dev/x }"), /write \{ tty: "\/dev\/x" \}/],
    [resource("{ path: /a, count: 0 }"), /from 1 to 76000/],
    [resource("{ path: /a, count: 1000000 }"), /from 1 to 76000/],
    [resource("{ vfio: { vendor: 1 }, count: 2 }"), /cannot be shared/],
    [resource("{ path: /a, owner: 1000, cdi: false }"), /remove "cdi: false"/],
    [resource("{ path: /a, identity: port }"), /identity is for usb/],
    [resource("{ path: /a, env: [A=b] }"), /not a list/],
    [resource("{ path: /a, mounts: [/m, { path: /n, containerPath: /m }] }"), /one container path/],
    [resource('{ path: "/a\\e[2J" }'), /not "\/a\\u001b\[2J"/],
    ['resources: { a/b: { path: "/a"#c\n }, a/c: { count: x } }', /2:19: count/],
    ["devices: [{\n  name: xx\n}]\nlisten: a: b", /^c.yaml:4:10: .*quote a value that has ": "/],
    [resource("{ path: [\n    /a\n  ], count: x }"), /^c.yaml:5:13: count/],
    [resource("{ path: [\n    /a\n  ] count: 1 }"), /^c.yaml:5:5: Missed comma/],
    ["a: [\n]\nb: |\n  {\n}\n", /^c.yaml:5:1: /],
    ["a: [\n]\nb: c\n]\n", /^c.yaml:4:1: /],
    ["domain: t.io\nresources: {}\n\0\0", /^c.yaml:3:1: Control characters/],
    ["%YAML 2.0\n---\nresources: {}", /YAML version/],
    ["```yaml\nresources: {}\n```", /1:1: .*cannot start with `/],
    ["domain: t.io\nresources:\u00a0\n  x: {}", /^c.yaml:2:11: No-break spaces/],
    ["- { resourceName: A/b, vendorId: 1 }", /1:19: resourceName/],
  ]
) {
  test(`a config is refused with ${cause}`, () => assert.match(problems(text), cause));
}

test("input past a limit is refused", () => {
  assert.match(problems("#".repeat(300_000)), /limit of 256 KiB/);
  assert.match(problems(`a: &a x\nb: [${"*a,".repeat(1001)}]`), /more than 1000 aliases/);
  const laughs = [..."abcdefghi"].map((name, i, all) =>
    `${name}: &${name} [${(i ? `*${all[i - 1]},` : "x,").repeat(9)}]`
  );
  assert.match(problems(laughs.join("\n")), /more than 20000 values/);
  assert.match(problems("&a [*a]"), /No anchor/);
  assert.match(problems("[".repeat(100_000) + "]".repeat(100_000)), /deeper than the limit/);
  assert.match(problems(`[${"a,".repeat(100_000)}]`), /1:40003: .* more than 20000 commas/);
  assert.match(problems("\n".repeat(20_001)), /20001:1: .* more than 20000 lines/);
  assert.match(problems(`[${"a,".repeat(2001)}]`), /1:4002: .* more than 2000 entries/);
  assert.match(problems(`[&a ${"x".repeat(1000)}, ${"*a,".repeat(600)}]`), /larger than 512 KiB/);
  const nested = (depth) => problems(`${"- ".repeat(depth)}a`);
  assert.doesNotMatch(nested(32), /deeper/);
  assert.match(nested(33), /deeper than the limit of 32/);
  const many = (length) =>
    `resources:\n${Array.from({ length }, (_, i) => `  a/r${i}: { path: /x }\n`).join("")}`;
  assert.equal(load(many(500)).resources.length, 500);
  assert.match(problems(many(501)), /limit of 500/);
});

test("a flood of problems or warnings is cut short", () => {
  const lines = (line) => Array.from({ length: 1500 }, (_, i) => line(i)).join("\n");
  const refused = problems(`resources:\n${lines((i) => `  a/r${i}: 1`)}`).split("\n");
  assert.deepEqual([refused.length, refused.at(-1)], [51, "and many more"]);
  const { warnings } = load(`devices:\n- name: xx\n${lines((i) => `  k${i}: 1`)}`);
  assert.equal(warnings.length, 1000);
  assert.match(warnings.at(-1), /Further warnings are left out/);
});

test("anchors and merges work, and odd names are only names", () => {
  const { resources } = load(
    resource("&x { path: /a, count: 2 }\n  constructor: { <<: *x, count: 3 }"),
  );
  assert.deepEqual(resources.map(({ name, source }) => [name, source.count]), [["t.io/x", 2], [
    "t.io/constructor",
    3,
  ]]);
});

test("--domain replaces the file's, and onNodes goes by NODE_NAME", () => {
  const text = resource("{ path: /a, onNodes: [lab-*, Edge] }");
  const on = (NODE_NAME) => load(text, { domain: "o.io", env: { NODE_NAME, DOMAIN: "ignored" } });
  assert.deepEqual(["lab-1", "edge"].map((name) => on(name).resources[0].name), [
    "o.io/x",
    "o.io/x",
  ]);
  assert.match(on("prod").skipped[0].reason, /"prod", is not in onNodes/);
  assert.match(on(undefined).skipped[0].reason, /NODE_NAME is not set/);
});

test("--devs keeps k8s-hostdev-plugin's names, IDs and validation", async () => {
  const devs = (devs) => loadConfig({ devs, env: {} });
  await using rig = await startRig(
    devs("/dev/mem:r,/dev/net/tun:rwm"),
    hostWith("/dev/mem", "/dev/net/tun"),
  );
  assert.deepEqual(rig.view("hostdev.k8s.io/dev_net_tun").healthy, ["/dev/net/tun"]);
  const { nodes, env } = await rig.admit("hostdev.k8s.io/dev_mem");
  assert.deepEqual([nodes, env], [[{
    path: "/dev/mem",
    containerPath: "/dev/mem",
    permissions: "r",
  }], {}]);
  for (
    const bad of [
      "",
      "/dev/a",
      "/dev/a:",
      "/dev/a:rr",
      "/dev/a:x",
      "dev/a:r",
      "/a:b:r",
      "/a*:r",
      "/a:r,/a:w",
    ]
  ) {
    assert.throws(() => devs(bad), /--devs: Cannot use/, bad);
  }
});
