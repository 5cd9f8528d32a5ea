import assert from "node:assert/strict";
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { test } from "node:test";
import { parse } from "yaml";
import { parseFlags } from "../../src/cli/command.ts";
import { CHECKS } from "../../src/kubelet/conformance/run.ts";
import { ENTRIES } from "../support/entries.ts";
import { codeBlocks, deadLinksIn, PAGES } from "../support/markdown.ts";
import { load } from "../support/rig.ts";
import { assertRuns } from "./programs.ts";

const read = (path) => readFileSync(path, "utf8");
const COMMANDS = ["serve", "scan", "devices", "explain", "validate", "clean", "check", "demo"];
const command = async (name) => (await import(`../../src/cli/${name}.ts`))[name];

function assertMentioned(page, words) {
  assert.ok(words.length > 5);
  assert.deepEqual(words.filter((word) => !new RegExp(`\`${word}[\` ]`).test(read(page))), []);
}

test("every config in the docs loads with no warning", () => {
  const configs = codeBlocks("yaml").filter(({ code }) =>
    /^(resources:|devices:|- resourceName)/m.test(code)
  );
  assert.ok(configs.length > 10);
  for (const { page, code } of configs) assert.deepEqual(load(code).warnings, [], page);
  assert.equal(load(parse(read("deploy/chart/values.yaml")).config).resources.length, 1);
});

test("every program in the docs is a tested example, or runs on Node and Deno", async () => {
  assert.deepEqual(["typescript", "js", "javascript"].flatMap(codeBlocks), [], "Mark these as ts");
  const examples = readdirSync("examples").map((name) => read(`examples/${name}`));
  const programs = codeBlocks("ts").filter(({ code }) => !examples.includes(code));
  assert.ok(programs.length > 0);
  for (const { page, code } of programs) {
    // A copy of an example that has drifted might still run, or serve for ever.
    assert.match(
      code,
      /\bassert\b/,
      `${page} has a program that is no example and asserts nothing`,
    );
    await assertRuns(code, `A program in ${page}`);
  }
});

test("every nodeplug command line in the docs parses", async () => {
  const lines = codeBlocks("sh").flatMap((
    { code },
  ) => [...code.matchAll(/^(?:build\/)?nodeplug ([^|<>#\n]*)/gm)]);
  assert.ok(lines.length > 3);
  for (const [, line] of lines) {
    const words = line.trim().split(" "),
      name = COMMANDS.includes(words[0]) ? words.shift() : "serve";
    parseFlags(words, await command(name));
  }
});

test("the references have every flag, check, key and metric", async () => {
  const flags = (await Promise.all(COMMANDS.map(command))).flatMap(({ flags }) =>
    Object.keys(flags)
  );
  assertMentioned("docs/reference/commands.md", [
    ...flags.map((flag) => `--${flag}`),
    ...CHECKS.map(({ name }) => name),
  ]);
  const { properties } = JSON.parse(read("config.schema.json")).definitions.resource;
  assertMentioned("docs/reference/config.md", Object.keys(properties));
  assertMentioned(
    "docs/reference/metrics.md",
    read("src/daemon/metrics.ts").match(/(?<=family\(\s*")\w+/g),
  );
});

test("every link in the docs leads somewhere", () => {
  assert.deepEqual(deadLinksIn("."), []);
});

test("the README lists every page", () => {
  const readme = read("README.md");
  assert.deepEqual(PAGES.slice(1).filter((page) => !readme.includes(`](${page})`)), []);
});

test("every file of the source that the docs name exists", () => {
  const named = PAGES.filter((page) => page.startsWith("docs/"))
    .flatMap((page) => read(page).match(/(?<=`)(src|tests|scripts|deploy)\/[\w./]*(?=`)/g) ?? []);
  assert.ok(named.length > 10);
  assert.deepEqual(named.filter((path) => !existsSync(path)), []);
});

test("every signature in the API reference is the source's", () => {
  const files = [
    ...ENTRIES.map(({ file }) => file),
    ...["src/hooks/types.ts", "src/testing/types.ts", "src/kubelet/kubelet.ts"],
  ];
  const tight = (code) => code.replace(/\s/g, "").replaceAll(",)", ")");
  const source = tight(files.map(read).join("")).replaceAll("?(", "(");
  const signatures = read("docs/reference/api.md").match(/(?<=`)\w+(<[^`]*>)?\(\w+: [^`]*(?=`)/g);
  assert.ok(signatures.length > 15);
  assert.deepEqual(signatures.filter((signature) => !source.includes(tight(signature))), []);
});

test("the docs name the image of this version", () => {
  const { version } = JSON.parse(read("package.json"));
  const tags = PAGES.filter((page) => page !== "CHANGELOG.md")
    .flatMap((page) => read(page).match(/(?<=nodeplug:)\d[\d.]*/g) ?? []);
  assert.deepEqual([...new Set(tags)], [version]);
});

test("the chart has the package's version", () => {
  assert.equal(
    parse(read("deploy/chart/Chart.yaml")).appVersion,
    JSON.parse(read("package.json")).version,
  );
});
