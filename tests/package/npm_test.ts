import assert from "node:assert/strict";
import { copyFileSync, existsSync, mkdirSync, symlinkSync, writeFileSync } from "node:fs";
import { test } from "node:test";
import { canCarryProgram } from "../../src/compile/executable.ts";
import { ENTRIES, readJson } from "../support/entries.ts";
import { assertShows, deadLinksIn } from "../support/markdown.ts";
import { ROOT, RUNTIMES } from "../support/process.ts";
import { temporaryFolder } from "../support/serving.ts";
import { cardHost } from "./card_host.ts";
import { createWorkspace, documented, succeed } from "./workspace.ts";

const [DENO] = RUNTIMES.deno;
const TUTORIAL = "docs/plugin/tutorial.md", SHIPPING = "docs/plugin/test-and-ship.md";
const EXAMPLES = ["accelerators.ts", "vendor.ts", "vendor_main.ts", "lab.ts", "lab_main.ts"];
const SOURCES = [
  "tests/package/use.mjs",
  "tests/package/typed_config.ts",
  ...EXAMPLES.map((name) => `examples/${name}`),
];
const MANIFEST = ["package.json", '{"type":"module"}'];

const workspace = await createWorkspace();
const project = workspace.project("from-tarball", MANIFEST, SOURCES);
const shell = (script) => succeed(project, "bash", "-ec", script);

/** Runs commands that would otherwise look at this machine's devices, and at its kubelet. */
async function onEmptyHost(script) {
  using root = temporaryFolder();
  for (const name of ["dev", "sys"]) mkdirSync(`${root.path}/${name}`);
  const places = `NODEPLUG_HOST_ROOT=${root.path} NODEPLUG_PLUGIN_DIRECTORY=${root.path}/plugins`;
  return await shell(`export ${places}\n${script}`);
}

async function assertUsable(folder) {
  await succeed(folder, "node", "use.mjs");
  await succeed(folder, DENO, "run", "-A", "use.mjs");
  const imports = ENTRIES.map(({ name }) => `import "${name}";`).join("");
  await succeed(folder, "node", "--input-type=module", "--eval", imports);
  const types = ["--types", "node", "--typeRoots", `${ROOT}/node_modules/@types`];
  const flags = ["--noEmit", "--strict", "--module", "nodenext", "--allowImportingTsExtensions"];
  await succeed(
    folder,
    `${ROOT}/node_modules/.bin/tsc`,
    ...flags,
    ...types,
    ...EXAMPLES,
    "typed_config.ts",
  );
}

test("a fresh clone is packed and installed as the docs say", async () => {
  const [init, pack] = documented(TUTORIAL, "sh", "npm pack").split("\n");
  await shell(`${init}\n${pack}`);
  await assertUsable(project);
  await shell("node_modules/.bin/kubectl-nodeplug --help | grep -q '^Usage: kubectl nodeplug'");
  assert.ok(!existsSync(`${project}/node_modules/esbuild`), "Only compiling needs esbuild");
});

test("the installed manual has no dead link", () => {
  assert.deepEqual(deadLinksIn(`${project}/node_modules/nodeplug`), []);
});

test("the vendor's plugin passes the installed check", { concurrency: true }, async (t) => {
  // The manual names no versions, and keeps those that the project has.
  const { devDependencies } = readJson("package.json");
  const tools = ["tsx", "esbuild", "postject", "typescript", "@types/node"].map((name) =>
    `${name}@${devDependencies[name]}`
  );
  await succeed(project, "npm", "install", "--save-dev", "--save-exact", "--no-audit", ...tools);

  using host = cardHost();
  async function assertPasses(...plugin) {
    const check = [
      "check",
      "--json",
      "--strict",
      "--skip=repeated-lists",
      "--host-root",
      host.root,
    ];
    const words = ["node_modules/.bin/nodeplug", ...check, "--", ...plugin, "{dir}", host.root];
    const { checks } = JSON.parse(await succeed(project, ...words));
    assert.equal(checks.find(({ name }) => name === "allocate").verdict, "pass");
  }

  const skip = !canCarryProgram() && "this Node cannot make it";
  // Compiling comes first, since it takes a core and some checks are timed.
  if (!skip) await shell("node_modules/.bin/nodeplug-compile vendor_main.ts build/vendor");
  await Promise.all([
    t.test("under tsx", () => assertPasses("node", "--import", "tsx", "vendor_main.ts")),
    t.test("under Deno", () => assertPasses(DENO, "run", "-A", "vendor_main.ts")),
    t.test("as a single executable", { skip }, async () => {
      // Here it has no node_modules to fall back on.
      using folder = temporaryFolder();
      copyFileSync(`${project}/build/vendor`, `${folder.path}/vendor`);
      await assertPasses(`${folder.path}/vendor`);
    }),
  ]);
});

test("the tutorial's plugin explains itself, and passes its test and the type checker", async () => {
  const printed = await onEmptyHost(documented(TUTORIAL, "sh", "lab_main.ts explain"));
  assertShows(printed, documented(TUTORIAL, "text", "Problem"));
  // A test runner that inherits this variable reports to its parent, and prints nothing to read.
  const script = `unset NODE_TEST_CONTEXT\n${documented(TUTORIAL, "sh", "--test")}`;
  assert.match(await shell(script), /pass 2\b/);
  await shell(documented(TUTORIAL, "sh", "tsc"));
});

test("the lab's plugin passes the installed check", { concurrency: true }, async (t) => {
  // Its one board is /dev/zero, which anyone may open, and which keeps nothing that a wipe could destroy.
  using folder = temporaryFolder();
  const config = `${folder.path}/config.yaml`;
  symlinkSync("/dev/zero", `${folder.path}/board`);
  writeFileSync(config, `resources: { board: { path: ${folder.path}/board } }`);
  async function assertPasses(...program) {
    const check = ["check", "--json", "--strict", "--skip=repeated-lists"];
    const flags = [
      "--config",
      config,
      "--plugin-directory",
      "{dir}",
      "--cdi-directory",
      "{dir}/cdi",
    ];
    const words = ["node_modules/.bin/nodeplug", ...check, "--", ...program, ...flags];
    const { checks } = JSON.parse(await succeed(project, ...words));
    assert.equal(checks.find(({ name }) => name === "allocate").verdict, "pass");
  }

  const skip = !canCarryProgram() && "this Node cannot make it";
  if (!skip) await shell(documented(SHIPPING, "sh", "nodeplug-compile"));
  await Promise.all([
    t.test("as the manual runs it", () =>
      onEmptyHost(documented(SHIPPING, "sh", "nodeplug check"))),
    t.test("under tsx", () => assertPasses("node", "--import", "tsx", "lab_main.ts")),
    t.test("under Deno", () => assertPasses(DENO, "run", "-A", "lab_main.ts")),
    t.test("as a single executable", { skip }, async () => {
      copyFileSync(`${project}/build/lab`, `${folder.path}/lab`);
      await assertPasses(`${folder.path}/lab`);
    }),
  ]);
});

test("it is installed from a git URL", async () => {
  const folder = workspace.project("from-git", MANIFEST, SOURCES);
  const url = `git+file://${workspace.clone}`;
  await succeed(folder, "npm", "install", "--no-audit", "--allow-git=all", url);
  await assertUsable(folder);
});
