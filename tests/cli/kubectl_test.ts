// `kubectl nodeplug`, against a kubectl that is a shell script. tests/cluster has it against the real one.
import assert from "node:assert/strict";
import * as fs from "node:fs";
import process from "node:process";
import { test } from "node:test";
import { build } from "esbuild";
import { startNode } from "../../testing.ts";
import { ROOT, run, RUNTIMES } from "../support/process.ts";
import { temporaryFolder } from "../support/serving.ts";

const MAIN = `${ROOT}/src/kubectl/main.ts`;
const PLUGINS = { tsx: RUNTIMES.tsx.with(-1, MAIN), deno: RUNTIMES.deno.with(-1, MAIN) };

/** It logs its arguments, one to a line, and runs the script that is named after the pod that it is asked for. */
const KUBECTL = `#!/bin/sh
cd "$(dirname "$0")"
printf '%s\\n' "$@" > "call-$$"
for word; do case $word in pod/*) exec sh "./\${word#pod/}";; esac; done
cat pods.json
`;

async function answerWith(serial, more = {}) {
  await using node = await startNode({
    domain: "t.io",
    resources: { stick: { usb: { vendor: "0403" } } },
  });
  node.plugUsb({ vendor: "0403", product: "6001", serial, name: "Stick \x1b[2J" });
  await node.clock.advance(5000);
  const answer = { ...await node.plugin.explain(), daemon: {}, unoffered: [], ...more };
  return `cat <<'END'\n${JSON.stringify(answer, (_, value) => value ?? null)}\nEND`;
}

/** A cluster with a daemon for each script. A pod is named after its node, unless `pods` says otherwise. */
function clusterOf(scripts, pods = Object.keys(scripts).map((name) => ({ name }))) {
  const folder = temporaryFolder(), { path } = folder;
  const items = pods.map(({ name, node = name, state = { running: {} }, ...metadata }) => ({
    metadata: { name, namespace: "system", ...metadata },
    spec: { nodeName: node },
    status: { containerStatuses: [{ state }] },
  }));
  fs.writeFileSync(`${path}/pods.json`, JSON.stringify({ items }));
  fs.writeFileSync(`${path}/kubectl`, KUBECTL, { mode: 0o755 });
  for (const [name, script] of Object.entries(scripts)) fs.writeFileSync(`${path}/${name}`, script);
  const env = { PATH: `${path}:${process.env.PATH}`, COLUMNS: "" };
  return Object.assign(folder, {
    ask: (args, plugin = PLUGINS.tsx) => run([...plugin, ...args], { env, cwd: path }),
    calls: () =>
      fs.readdirSync(path).filter((name) => name.startsWith("call-"))
        .map((name) => fs.readFileSync(`${path}/${name}`, "utf8").trimEnd().split("\n")),
  });
}

test("as the package's command and as the executable, it gives one table for all nodes", async () => {
  using cluster = clusterOf({ n10: await answerWith("C3D4"), n9: await answerWith("A1B2") });
  const link = `${cluster.path}/kubectl-nodeplug`, { NODEPLUG_NO_EXECUTABLE } = process.env;
  fs.symlinkSync(`${ROOT}/build/nodeplug${NODEPLUG_NO_EXECUTABLE ? ".cjs" : ""}`, link);
  for (const plugin of [...Object.values(PLUGINS), [link]]) {
    const { code, stdout, stderr } = await cluster.ask(["devices"], plugin);
    assert.deepEqual([code, stderr], [0, ""]);
    assert.match(
      stdout,
      /^NODE .*\nn9 +t.io\/stick +Stick \\u001b\[2J .*A1B2.* free .*\nn10 .*C3D4.*$/,
    );
  }
});

test("nodes are asked side by side, and each that does not answer is named", async () => {
  // Neither of these two can answer before the other has been asked.
  const meeting = async (serial, redirection) =>
    `: ${redirection} meeting\n${await answerWith(serial)}`;
  const scripts = {
    a: await meeting("A1B2", "<"),
    b: await meeting("C3D4", ">"),
    down: "printf 'E0101 noise\\nerror: no route \\033[2J\\nmore\\n' >&2; exit 1",
    early: await answerWith("E5F6", { daemon: null }),
    junk: "echo '<html>'",
    old: `echo 'Unknown command "devices"' >&2; exit 2`,
  };
  const crashing = { name: "crashing", state: { waiting: { reason: "CrashLoopBackOff" } } };
  using cluster = clusterOf(scripts, [...Object.keys(scripts).map((name) => ({ name })), crashing]);
  await run(["mkfifo", `${cluster.path}/meeting`]);
  const { code, stdout, stderr } = await cluster.ask(["devices", "--request-timeout=0"]);
  assert.deepEqual([code, stdout.match(/^\S+/gm)], [1, ["NODE", "a", "b"]]);
  assert.deepEqual(stderr.trimEnd().split("\n"), [
    "No answer from crashing: Its pod system/crashing is not running (CrashLoopBackOff)",
    "No answer from down: error: no route \\u001b[2J",
    "No answer from early: Its daemon has not started yet",
    "No answer from junk: Its answer is not JSON",
    "No answer from old: Its nodeplug is of an earlier release. Upgrade it",
  ]);
});

test("a node that hangs is given up on", async () => {
  using cluster = clusterOf({ hung: "exec sleep 600" });
  const { code, stdout, stderr } = await cluster.ask(["explain", "--request-timeout", "100ms"]);
  assert.deepEqual([code, stdout], [1, ""]);
  assert.match(stderr, /^No answer from hung: It .*100 ms\n$/);
});

test("kubectl's flags reach it as they were typed, wherever they stand, and no shell sees them", async () => {
  using cluster = clusterOf({ a: await answerWith("A1B2"), b: "exit 1" });
  const context = "x; touch ran $(touch ran)";
  const { code } = await cluster.ask([
    "--context",
    context,
    "-nsystem",
    "explain",
    "stick",
    "--node=a",
    "--as-group=g",
    "--as-group",
    "h",
    "--insecure-skip-tls-verify=true",
  ]);
  const flags = [
    `--context=${context}`,
    "--as-group=g",
    "--as-group=h",
    "--insecure-skip-tls-verify=true",
  ];
  assert.deepEqual([code, fs.existsSync(`${cluster.path}/ran`)], [0, false]);
  assert.deepEqual(cluster.calls().sort(), [
    [
      ...flags,
      "exec",
      "--namespace=system",
      "pod/a",
      "--container=nodeplug",
      "--",
      "nodeplug",
      "explain",
      "--json",
    ],
    [
      ...flags,
      "get",
      "pods",
      "--namespace=system",
      "--selector=app.kubernetes.io/name=nodeplug",
      "--output=json",
    ],
  ]);
});

test("in a rolling update, the pod that serves is the one that is asked", async () => {
  const pods = [["new", "3"], ["serving", "2"], ["leaving", "1", "4"]]
    .map(([name, creationTimestamp, deletionTimestamp]) => ({
      name,
      node: "a",
      creationTimestamp,
      deletionTimestamp,
    }));
  using cluster = clusterOf({ serving: await answerWith("A1B2") }, pods);
  const { hardware, unanswered } = JSON.parse(
    (await cluster.ask(["devices", "-o", "json"])).stdout,
  );
  assert.deepEqual([hardware.map(({ node, serial }) => [node, serial]), unanswered], [[[
    "a",
    "A1B2",
  ]], []]);
});

test("what one of a node's installations offers is not listed as not offered", async () => {
  const lacking = (...ids) => answerWith("A1B2", { unoffered: ids.map((id) => ({ id })) });
  const scripts = { a: await lacking("gpu", "tpm"), b: await lacking("tpm", "fuse") };
  using cluster = clusterOf(
    scripts,
    ["a", "b"].map((name) => ({ name, node: "n", namespace: name })),
  );
  const { unoffered } = JSON.parse((await cluster.ask(["devices", "--all", "--json"])).stdout);
  assert.deepEqual(unoffered, [{ node: "n", id: "tpm" }]);
});

test("a pod that waits is first told of the nodes that were not heard", async () => {
  const pod = {
    metadata: { name: "web", namespace: "default" },
    spec: { containers: [] },
    status: { phase: "Pending", conditions: [{ type: "PodScheduled", message: "no room" }] },
  };
  using cluster = clusterOf({ web: `echo '${JSON.stringify(pod)}'`, a: "exit 1", b: "exit 1" }, [
    { name: "a" },
    { name: "b" },
  ]);
  const { code, stdout } = await cluster.ask(["explain", "pod/web", "--node=b"]);
  assert.equal(code, 1);
  assert.match(
    stdout,
    /\nWarning: Nothing is known of the devices on b and a\n[^]*says: no room$/,
  );
});

test("explain asks for a pod in place of a Deployment", async () => {
  using cluster = clusterOf({});
  const { code, stderr } = await cluster.ask(["explain", "deployment/zigbee"]);
  assert.equal(code, 2);
  assert.match(stderr, /one pod as pod\/NAME/);
});

test("a slip in a node's or a resource's name, or a cluster without nodeplug, is said plainly", async () => {
  using cluster = clusterOf({ "pi-one": await answerWith("A1B2") });
  using empty = clusterOf({});
  const said = await Promise.all([
    cluster.ask(["devices", "--node", "pi-oen"]),
    cluster.ask(["explain", "stik"]),
    empty.ask(["scan"]),
  ]);
  assert.deepEqual(said.map(({ code, stderr }) => `${code} ${stderr}`), [
    '1 nodeplug does not run on the node "pi-oen"; did you mean pi-one?\n',
    '1 There is no resource "stik". Did you mean t.io/stick?\n',
    "1 This cluster runs no pod with the label app.kubernetes.io/name=nodeplug. Install the chart first\n",
  ]);
});

test("the package's command imports nothing that needs Linux", async () => {
  const options = { bundle: true, write: false, metafile: true, platform: "node", format: "esm" };
  const { metafile } = await build({ entryPoints: [MAIN], ...options });
  const imported = Object.keys(metafile.inputs);
  assert.ok(imported.includes("src/scan/fleet.ts"));
  assert.deepEqual(
    imported.filter((path) => /src\/(host|adapters|follow)|koffi|grpc/.test(path)),
    [],
  );
});
