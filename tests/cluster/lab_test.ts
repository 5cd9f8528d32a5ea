// An author's program in an image of its own, which the chart runs beside nodeplug. Its boards are loop devices.
import assert from "node:assert/strict";
import { rmSync, truncateSync, writeFileSync } from "node:fs";
import { after, before, test } from "node:test";
import { run, RUNTIMES } from "../support/process.ts";
import { temporaryFolder } from "../support/serving.ts";
import { daemons, install, NAMESPACE, serveApiToPods } from "./chart.ts";
import { clearNode, counts, create, get, IS_CRI_O, sh, soon } from "./cluster.ts";

const JOBS = 20;
const CONFIG =
  "{ domain: lab.example, driver: lab.example, resources: { claimed: { dra: true } } }";
/** It prints what is on the board, and leaves its own name there. */
const SCRIPT = 'echo "found [$(head -c 512 /dev/board | tr -d "\\0")]" && hostname >/dev/board';

const folder = temporaryFolder(), loops = [];
let stopApi, nodeplug;

function installLab(more) {
  const values = {
    image: { tag: "lab" },
    config: CONFIG,
    ...more,
    ...IS_CRI_O && { priorityClassName: "" },
  };
  writeFileSync(`${folder.path}/values.json`, JSON.stringify(values));
  const flags = [...NAMESPACE, "--values", `${folder.path}/values.json`];
  return run(["helm", "upgrade", "--install", "lab", "deploy/chart", ...flags]);
}

async function plugBoard(name) {
  const flash = `${folder.path}/${name}.img`;
  writeFileSync(flash, "");
  truncateSync(flash, 4 * 1024 * 1024);
  // The node has a /dev of its own, which lacks the files that losetup works through.
  await sh("mknod", "/dev/loop-control", "c", "10", "237");
  const loop = (await sh("losetup", "--find")).split(" ")[0];
  rmSync("/dev/loop-control");
  const path = `/dev/test-${name}`;
  await sh("mknod", path, "b", "7", loop.match(/\d+$/)[0]);
  await sh("losetup", path, flash);
  loops.push(path);
}

/** Makes Jobs that each ask for a resource's one board, all at once, and gives what each has found there. */
async function runJobs(resource, count) {
  const isClaim = resource === "claimed", labels = { board: resource };
  const container = {
    ...{ name: "main", image: "localhost/busybox:local", command: ["sh", "-c", SCRIPT] },
    resources: isClaim
      ? { claims: [{ name: "board" }] }
      : { limits: { [`lab.example/${resource}`]: 1 } },
  };
  const spec = {
    restartPolicy: "Never",
    containers: [container],
    ...isClaim && { resourceClaims: [{ name: "board", resourceClaimTemplateName: "board" }] },
  };
  const items = Array.from({ length: count }, (_, i) => ({
    ...{ apiVersion: "batch/v1", kind: "Job", metadata: { name: `${resource}-${i}`, labels } },
    spec: { backoffLimit: 0, template: { metadata: { labels }, spec } },
  }));
  await create({ apiVersion: "v1", kind: "List", items });

  const selector = `--selector=board=${resource}`;
  for (let done = 0; done < count;) {
    await soon(async () => {
      const phases = (await get("pods", selector)).items.map(({ status }) => status.phase);
      const ended = phases.filter((phase) => ["Succeeded", "Failed"].includes(phase)).length;
      assert.ok(ended > done, phases.join());
      done = ended;
    });
  }
  const logs = await sh("kubectl", "logs", selector, `--max-log-requests=${count}`);
  const phases = (await get("pods", selector)).items.map(({ status }) => status.phase);
  assert.deepEqual(phases, Array(count).fill("Succeeded"), logs);
  return logs.split("\n").map((line) => /^found \[(.*)\]$/.exec(line)?.[1] ?? line).sort();
}

async function inRelease(release, ...words) {
  const { metadata } = (await daemons())
    .find(({ metadata }) => metadata.labels["app.kubernetes.io/instance"] === release);
  return await sh("kubectl", "exec", ...NAMESPACE, metadata.name, "--", "nodeplug", ...words);
}

before(async () => {
  stopApi = await serveApiToPods();
  for (const name of ["plugin", "claimed", "unwiped"]) await plugBoard(name);
  const compile = [...RUNTIMES.tsx.slice(0, -1), "src/compile/main.ts", "--script-only"];
  await sh(...compile, "tests/cluster/lab_program.ts", `${folder.path}/build/lab`);
  await sh("bash", "tests/cluster/image.sh", `lab=${folder.path}/build`);
  nodeplug = await install({});
});
after(async () => {
  try {
    await sh("kubectl", "delete", "jobs", "--selector=board", "--cascade=foreground");
    await sh("kubectl", "delete", "resourceclaimtemplate", "board", "--ignore-not-found");
    await sh("helm", "uninstall", "lab", ...NAMESPACE, "--wait", "--ignore-not-found");
    await nodeplug?.[Symbol.asyncDispose]();
    await sh("kubectl", "delete", "resourceslices", "--field-selector=spec.driver=lab.example");
  } finally {
    stopApi();
    for (const path of loops) await sh("losetup", "--detach", path);
    clearNode();
    folder[Symbol.dispose]();
  }
});

test("the chart's Job says what its config must repeat of the program's", async () => {
  const { code, stdout, stderr } = await installLab({ config: "resources: {}" });
  assert.equal(code, 1);
  assert.ok((stdout + stderr).includes(`value config: ${CONFIG}`), stdout + stderr);
  await sh("helm", "uninstall", "lab", ...NAMESPACE);
});

test("by default a hook may not open its device, and explain says so", async () => {
  const { code, stderr } = await installLab({});
  assert.equal(code, 0, stderr);
  await soon(async () =>
    assert.match(await inRelease("lab", "explain"), /check\s+failed:\s+EPERM/)
  );
  await sh("helm", "uninstall", "lab", ...NAMESPACE, "--wait");
  await soon(async () => assert.equal((await daemons()).length, 1));
});

test("the chart runs the program beside nodeplug, and each explains itself", async () => {
  const { code, stderr } = await installLab({
    validate: false,
    securityContext: { privileged: true },
  });
  assert.equal(code, 0, stderr);
  await counts("lab.example/plugin", 1);
  await counts("nodeplug.local/fuse", 100);
  const explained = { lab: /^lab.example\/claimed +1 free/m, nodeplug: /^nodeplug.local\/fuse/m };
  for (const [release, resource] of Object.entries(explained)) {
    const text = await soon(() => inRelease(release, "explain"));
    assert.match(text, resource);
    assert.match(text, /view of the running daemon, with \/etc\/nodeplug\/config.yaml$/);
  }
});

test("Jobs in a row take one board", { concurrency: true }, async (t) => {
  const requests = [{ name: "board", exactly: { deviceClassName: "claimed.lab.example" } }];
  await create({
    ...{ apiVersion: "resource.k8s.io/v1", kind: "ResourceClaimTemplate" },
    ...{ metadata: { name: "board" }, spec: { spec: { devices: { requests } } } },
  });
  const findNothing = (resource) => async () =>
    assert.deepEqual(await runJobs(resource, JOBS), Array(JOBS).fill(""));
  await Promise.all([
    t.test("from the device plugin, none finds what the last one wrote", findNothing("plugin")),
    t.test("under DRA, none finds what the last one wrote", findNothing("claimed")),
    t.test("without the hook, the second finds the name of the first", async () => {
      const [first, second] = await runJobs("unwiped", 2);
      assert.equal(first, "");
      assert.match(second, /^unwiped-[01]-\w+$/);
    }),
  ]);
});
