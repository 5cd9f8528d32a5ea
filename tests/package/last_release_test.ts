// What the manual of the last release shows must work on this code: its configs, programs, exports,
// command lines, variables, metrics and chart values. All of those are read from that release's
// commit, so this test needs the git history. If a change has to break one of them, give it an
// upgrade step in CHANGELOG.md, and only then leave it out here.
import assert from "node:assert/strict";
import * as fs from "node:fs";
import process from "node:process";
import { after, test } from "node:test";
import { parse } from "yaml";
import { parseFlags } from "../../src/cli/command.ts";
import { CHECKS } from "../../src/kubelet/conformance/run.ts";
import { readJson } from "../support/entries.ts";
import { ROOT, RUNTIMES } from "../support/process.ts";
import { succeed } from "./workspace.ts";

/** The commit of 0.2.0. */
const LAST_RELEASE = "0df136e";
/** tests/cluster/tools.sh puts it there. */
const HELM = `${process.env.TOOLS_DIR ?? "/tmp/nodeplug-tools"}/conda/bin/helm`;
const [DENO] = RUNTIMES.deno;

// The release is unpacked inside the checkout, where its files find node_modules. It is given this
// checkout's tsconfig.json, so that "nodeplug" in its programs means this code and not its own.
fs.mkdirSync(`${ROOT}/build`, { recursive: true });
const OLD = fs.mkdtempSync(`${ROOT}/build/last-release-`);
after(() => fs.rmSync(OLD, { recursive: true }));
await succeed(ROOT, "git", "archive", `--output=${OLD}/release.tar`, LAST_RELEASE);
await succeed(OLD, "tar", "-xf", "release.tar");
writeOld("tsconfig.json", JSON.stringify({ extends: `${ROOT}/tsconfig.json`, include: ["."] }));

const read = (path) => fs.readFileSync(path, "utf8");
const readOld = (path) => read(`${OLD}/${path}`);
const listOld = (folder) => fs.readdirSync(`${OLD}/${folder}`).map((name) => `${folder}/${name}`);

function writeOld(path, text) {
  fs.writeFileSync(`${OLD}/${path}`, text);
  return path;
}

const MANUAL = ["README.md", ...listOld("docs")].map(readOld).join("\n");
/** The release's entry points, each as the name that it is imported by and its source file. */
const ENTRIES = Object.entries(JSON.parse(readOld("deno.json")).exports)
  .map(([subpath, file]) => [`nodeplug${subpath.slice(1)}`, file]);

/** Each different text that a pattern's group matches. Finding none means that it is wrong. */
function findAll(pattern, text = MANUAL) {
  const found = [...new Set([...text.matchAll(pattern)].map((match) => match[1]))];
  assert.ok(found.length > 0, `Nothing matches ${pattern}`);
  return found;
}

const blocks = (language, text = MANUAL) =>
  findAll(new RegExp(`^\`\`\`${language}\n([^]*?)^\`\`\`$`, "gm"), text);

/** Fails with the names that are gone, and reports how many were looked for. */
function assertAll(t, what, names, isKept) {
  assert.deepEqual(names.filter((name) => !isKept(name)), [], `These ${what} are gone`);
  t.diagnostic(`${names.length} ${what}`);
}

test("its configs are valid, with no warning", async (t) => {
  const configs = [
    ...blocks("yaml").filter((code) =>
      /^(resources:|devices:|- (resourceName|devicem))/m.test(code)
    ),
    parse(readOld("deploy/chart/values.yaml")).config,
  ];
  const files = configs.map((text, i) => writeOld(`config-${i}.yaml`, text));
  await succeed(OLD, ...RUNTIMES.tsx, "validate", "--strict", ...files);
  t.diagnostic(`${files.length} configs`);
});

/** The programs in the manual and in the entry points' comments that are not also in examples/. */
function writePrograms() {
  const comments = ENTRIES.map(([, file]) => readOld(file).replace(/^ \* ?/gm, ""));
  const examples = listOld("examples").map(readOld);
  return blocks("ts", [MANUAL, ...comments].join("\n"))
    .filter((code) => !examples.includes(code))
    .map((code, i) => writeOld(`program-${i}.ts`, code));
}

test("its programs run, and its examples pass their own tests", async (t) => {
  const programs = writePrograms();
  const tests = listOld("examples").filter((path) => path.endsWith("_test.ts"));
  // A test file that finds this variable reports to the runner above it, in place of printing.
  const node = ["env", "--unset=NODE_TEST_CONTEXT", process.execPath, "--import", "tsx"];
  for (const file of [...programs, ...tests]) await succeed(OLD, ...node, file);
  t.diagnostic(`${programs.length} programs, and the tests of ${tests.length} examples`);
});

test("its programs, exports and the members that it names still type-check", async (t) => {
  const words = findAll(/`([^`\n]+)`/g).flatMap((code) => code.match(/\w+/g) ?? []);
  const lines = [
    `type Named = ${[...new Set(words)].map((word) => `"${word}"`).join(" | ")};`,
    "type Lost<Old, New> = Exclude<keyof Old & Named, keyof New>;",
    "type None<Members extends never> = Members;",
  ];
  let count = 0;
  for (const [i, [name, file]] of ENTRIES.entries()) {
    lines.push(`import type * as old${i} from "${file}";`, `import * as new${i} from "${name}";`);
    const { nodes } = JSON.parse(await succeed(OLD, DENO, "doc", "--json", file));
    const values = Object.keys(await import(`${OLD}/${file}`));
    for (const { name, declarations } of Object.values(nodes)[0].symbols) {
      const [old, now] = [`old${i}.${name}`, `new${i}.${name}`];
      if (values.includes(name)) lines.push(`void ${now};`);
      if (declarations.some(({ kind }) => kind !== "function" && kind !== "variable")) {
        lines.push(`export type ${name}${i} = None<Lost<${old}, ${now}>>;`);
      }
      count++;
    }
  }
  const files = [
    writeOld("exports.ts", lines.join("\n")),
    ...writePrograms(),
    ...listOld("examples").filter((path) => !path.endsWith("_test.ts")),
  ];
  const include = [`${ROOT}/src/**/*.d.ts`];
  const project = JSON.stringify({ extends: "./tsconfig.json", include, files });
  await succeed(OLD, `${ROOT}/node_modules/.bin/tsc`, "-p", writeOld("types.json", project));
  t.diagnostic(`${count} exports`);
});

/** The reference of commands, which has a section for each. */
const SECTIONS = new Map(
  readOld("docs/commands.md").split(/^## /m).slice(1).map((text) => [text.split("\n")[0], text]),
);
const command = async (name) => (await import(`../../src/cli/${name}.ts`))[name];

test("its commands have their flags, and check has its checks", async (t) => {
  for (const [name, section] of SECTIONS) {
    const { flags } = await command(name);
    // --root-dir is the kubelet's flag.
    const named = findAll(/`--(?!root-dir)([a-z-]+)/g, section);
    assertAll(t, `flags of ${name}`, named, (flag) => flag in flags);
  }
  const checks = findAll(/^\| `([a-z][a-z-]+)` \|/gm, SECTIONS.get("check"));
  assertAll(t, "checks", checks, (check) => CHECKS.some(({ name }) => name === check));
});

// These are not run, since most would use this machine's own kubelet and devices.
test("its command lines parse, with those of its systemd unit and manifest", async (t) => {
  const units = ["deploy/nodeplug.service", "deploy/api.conf"].map(readOld);
  const lines = [
    ...findAll(
      /(?:^ *|build\/|bin\/|-- )nodeplug ([a-z-][^|<>#\n]*)/gm,
      [...blocks("sh"), ...units].join("\n"),
    ),
    ...findAll(/`nodeplug ([^`]+)`/g).filter((line) => line !== "check"),
    findAll(/^ +- (--.*)/gm, readOld("deploy/nodeplug.yaml")).join(" "),
  ];
  for (const line of lines) {
    const words = line.trim().split(" "), name = line.startsWith("-") ? "serve" : words.shift();
    const parser = await command(name);
    assert.doesNotThrow(() => parseFlags(words, parser), line);
  }
  t.diagnostic(`${lines.length} command lines`);
});

// This only looks for the names. What each one does is tested beside the code that has it.
test("the source has its environment variables and metrics", (t) => {
  const source = fs.readdirSync("src", { recursive: true }).filter((name) => name.endsWith(".ts"))
    .map((name) => read(`src/${name}`)).join("\n");
  const settings = findAll(/`\$?(NODE_NAME|NODEPLUG_(?!EXAMPLE)\w+)`/g);
  const generic = findAll(/`([A-Z_]+)`/g, readOld("docs/switching.md"));
  const isRead = (name) => new RegExp(`\\benv\\.${name}\\b`).test(source);
  assertAll(t, "variables that nodeplug reads", [...settings, ...generic], isRead);

  const prefixes = findAll(/`([A-Z_]+)_EXAMPLE_COM_/g);
  const isSet = (prefix) => new RegExp(`\\b${prefix}: |\`${prefix}_\\$`).test(source);
  assertAll(t, "variables that containers get", prefixes, isSet);

  const metrics = findAll(/`((?:nodeplug|process|nodejs|generic_device_plugin)_\w+)`/g);
  assertAll(t, "metrics", metrics, (name) => source.includes(`"${name}"`));
});

test("the checkout has the scripts, tasks and files that it sends users to", (t) => {
  const { scripts, bin, exports } = readJson("package.json"), { tasks } = readJson("deno.json");
  const old = JSON.parse(readOld("package.json"));
  assertAll(t, "npm scripts", Object.keys(old.scripts), (name) => name in scripts);
  assertAll(t, "installed commands", Object.keys(old.bin), (name) => name in bin);
  assertAll(t, "entry points", Object.keys(old.exports), (name) => name in exports);
  assertAll(t, "Deno tasks", findAll(/deno task (\w+)/g), (name) => name in tasks);
  const files = [
    ...findAll(/\]\(\.\.\/((?:deploy\/|config\.|Dockerfile)[^)]*)\)/g),
    ...findAll(/"\.\.\/nodeplug\/([^"]+)"/g),
  ];
  assertAll(t, "files", files, fs.existsSync);

  const alerts = read("deploy/chart/alerts.yaml");
  const names = findAll(/alert: (\w+)/g, readOld("deploy/chart/alerts.yaml"));
  assertAll(t, "alerts", names, (name) => alerts.includes(`alert: ${name}\n`));
});

/** The dotted path of each value. */
function pathsOf(values) {
  return Object.entries(values).flatMap(([key, value]) =>
    value?.constructor === Object && Object.keys(value).length > 0
      ? pathsOf(value).map((path) => `${key}.${path}`)
      : key
  );
}

test("the chart has its values", (t) => {
  const paths = pathsOf(parse(read("deploy/chart/values.yaml")));
  const old = pathsOf(parse(readOld("deploy/chart/values.yaml")));
  assertAll(t, "chart values", old, (path) => paths.includes(path));
});

const skip = !fs.existsSync(HELM) && "it needs Helm, from tests/cluster/tools.sh";

// The manual upgrades with --reuse-values, under which a value that is new has no default.
test("with its values alone, the chart renders every object that it did", { skip }, async () => {
  fs.cpSync("deploy/chart", `${OLD}/reused`, { recursive: true });
  writeOld("reused/values.yaml", readOld("deploy/chart/values.yaml"));
  const config = "resources: { example.com/a: { path: /dev/a, dra: true, evictAfter: 60s } }";
  const allFeatures = [
    "--set=follow=true,events=true,podMonitor.enabled=true,prometheusRule.enabled=true",
    `--set-file=config=${writeOld("features.yaml", config)}`,
  ];
  async function objects(chart, flags) {
    const words = [HELM, "template", "nodeplug", chart, "--kube-version=1.34.0", ...flags];
    const documents = (await succeed(OLD, ...words)).split(/^---$/m).map((text) => parse(text));
    return documents.filter(Boolean).map(({ kind, metadata }) => `${kind} ${metadata.name}`);
  }
  for (const flags of [[], allFeatures]) {
    const before = await objects("./deploy/chart", flags), now = await objects("./reused", flags);
    assert.ok(before.includes("DaemonSet nodeplug"));
    assert.deepEqual(before.filter((object) => !now.includes(object)), []);
  }
});
