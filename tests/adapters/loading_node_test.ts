import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { test } from "node:test";
import { codeBlocks } from "../support/markdown.ts";
import { ROOT, run, RUNTIMES } from "../support/process.ts";
import { temporaryFolder } from "../support/serving.ts";

const NODE = RUNTIMES.tsx.slice(0, -1), [DENO] = RUNTIMES.deno;

/** Both packages are CommonJS, so they are in the cache of `require` however they were loaded. */
const REPORT = `
  import { createRequire } from "node:module";
  process.on("exit", () => {
    const files = Object.keys(createRequire(import.meta.url).cache).join();
    console.log(["grpc-js", "hpack.js"].filter((name) => files.includes("/" + name + "/")).join());
  });`;

const deno = (command) => [DENO, command, "--no-prompt", "--no-check", "--config", "deno.json"];

/** Runs `code` with the checkout's settings, which resolve the name "nodeplug". */
async function runCode(command, code) {
  using folder = temporaryFolder();
  writeFileSync(`${folder.path}/program.mts`, code);
  return await run([...command, `${folder.path}/program.mts`], { cwd: ROOT });
}

async function loadedBy(code) {
  const { code: status, stdout, stderr } = await runCode(NODE, `${REPORT}\n${code}`);
  assert.equal(status, 0, stderr);
  return stdout.split("\n").at(-1);
}

const withTransport = (code) => `
  import { createNodeTransport } from "nodeplug";
  const transport = createNodeTransport(), { signal } = new AbortController();
  ${code}`;

const IN_MEMORY = {
  "importing nodeplug/core": `import "nodeplug/core";`,
  "the manual's example of a test":
    codeBlocks("ts").find(({ page }) => page === "docs/plugin/test-and-ship.md").code,
  "a transport that makes no call": withTransport(`transport.connect("/unused.sock").close();`),
};

for (const [what, code] of Object.entries(IN_MEMORY)) {
  test(`${what} loads no gRPC code on Node`, async () => assert.equal(await loadedBy(code), ""));

  test(`${what} needs no permission on Deno`, async () => {
    const { code: status, stderr } = await runCode(deno("run"), code);
    assert.equal(status, 0, stderr);
  });
}

test("an in-memory test passes under deno test with no permission", async () => {
  const example = IN_MEMORY["the manual's example of a test"], imports = /^import .*\n/gm;
  const code = `${example.match(imports).join("")}
    Deno.test("the example", async () => {${example.replace(imports, "")}});`;
  const { code: status, stdout, stderr } = await runCode(deno("test"), code);
  assert.equal(status, 0, stdout + stderr);
  assert.match(stdout, /1 passed/);
});

test("Deno would refuse to load grpc-js with no permission", async () => {
  const { stderr } = await runCode(deno("run"), `import "${ROOT}/src/adapters/node/grpc.ts";`);
  assert.match(stderr, /NotCapable/);
});

test("a plugin's socket loads grpc-js, and only a kubelet's loads hpack.js", async () => {
  using folder = temporaryFolder();
  const serve = (options) =>
    withTransport(`await (await transport.serve("${folder.path}/s", {}, ${options})).close();`);
  assert.equal(await loadedBy(serve("undefined")), "grpc-js");
  assert.equal(await loadedBy(serve("{ anyAuthority: true }")), "grpc-js,hpack.js");
});

test("calls that wait for grpc-js to load are made, aborted or closed as any others", async () => {
  using folder = temporaryFolder();
  await loadedBy(withTransport(`
    import assert from "node:assert/strict";
    const path = "${folder.path}/s", one = Uint8Array.of(1), stop = new AbortController();
    const serving = transport.serve(path, { "/t.T/Echo": { unary: async (request) => request } });
    const channel = transport.connect(path), closed = transport.connect(path);
    const first = async (stream) => { for await (const message of stream) return message; };
    const calls = (channel, signal) =>
      [channel.unary("/t.T/Echo", one, signal), first(channel.stream("/t.T/Echo", one, signal))];
    const checks = [
      ...calls(channel, signal).map(async (call) => assert.deepEqual([...await call], [1])),
      ...calls(channel, stop.signal).map((call) => assert.rejects(call, /Mine/)),
      ...calls(closed, signal).map((call) => assert.rejects(call, { name: "RpcError", code: 1 })),
    ];
    stop.abort(new Error("Mine"));
    closed.close();
    await Promise.all(checks);
    channel.close();
    await (await serving).close();`));
});
