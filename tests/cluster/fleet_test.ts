// What an operator does with a release, from a typo to an uninstall.
import assert from "node:assert/strict";
import { readdirSync, rmSync } from "node:fs";
import { after, before, test } from "node:test";
import { codeBlocks } from "../support/markdown.ts";
import { run } from "../support/process.ts";
import { daemons, install, NAMESPACE, theDaemon } from "./chart.ts";
import {
  counts,
  createPod,
  get,
  IS_CRI_O,
  LACKS_A_CAPABILITY,
  PLUGIN_DIRECTORY,
  sh,
  soon,
} from "./cluster.ts";

const GOOD = "resources:\n  fuse: { path: /dev/fuse, count: 7, cdi: true }\n";
const TYPO = GOOD.replace("count", "cuont"),
  TYPO_FOUND = /config\.yaml:2:28: Unknown key \\?"cuont/;
const extraArgs = ["--domain", "fleet.io"], FUSE = "fleet.io/fuse";
const upgrade = (values) => install({ config: GOOD, extraArgs, ...values }, { validate: true });
const left = () =>
  [PLUGIN_DIRECTORY, "/run/cdi"].flatMap((at) => readdirSync(at))
    .filter((name) => !name.startsWith("kubelet"));
let pod;

before(async () => {
  // Earlier tests' grants are no part of this release.
  rmSync(`${PLUGIN_DIRECTORY}/nodeplug`, { recursive: true, force: true });
  await upgrade();
  await counts(FUSE, 7);
  pod = await createPod({ [FUSE]: 1 });
  await pod.running();
});

after(async () => {
  await pod?.delete();
  await sh("helm", "uninstall", "nodeplug", ...NAMESPACE, "--ignore-not-found", "--wait");
});

test("a typo fails helm upgrade with its line, and reaches no node", async () => {
  await assert.rejects(upgrade({ config: TYPO }), TYPO_FOUND);
  assert.equal((await get("configmap", "nodeplug", ...NAMESPACE)).data["config.yaml"], GOOD);
  await sh("kubectl", "delete", "job", "nodeplug-validate", ...NAMESPACE);
});

test("explain under kubectl exec needs no flags, and is the daemon's own view", async () => {
  const text = await (await theDaemon()).explain();
  assert.match(text, new RegExp(`${FUSE}[^]*by pod default/${pod.name} [^]*running daemon`));
});

test("a pod that restarts on a broken file serves the last good one", async () => {
  const old = await theDaemon();
  await upgrade({ config: TYPO, validate: false });
  await sh("kubectl", "delete", "pod", old.name, ...NAMESPACE);
  const next = await theDaemon(old);
  await soon(async () => assert.match(await next.logs(), /last good one serves[^]*Registered/));
  await counts(FUSE, 7);
  assert.match(await next.fetch("/metrics"), /^nodeplug_config_current 0$/m);
  assert.match(await next.explain(), TYPO_FOUND);
});

test("an existing ConfigMap is validated, served, and read for the rights that it needs", async () => {
  const use = async (config) => {
    await sh("kubectl", "delete", "configmap", "mine", ...NAMESPACE, "--ignore-not-found");
    await sh(
      "kubectl",
      "create",
      "configmap",
      "mine",
      ...NAMESPACE,
      `--from-literal=config.yaml=${config}`,
    );
    await upgrade({ existingConfigMap: "mine" });
  };
  await assert.rejects(use(TYPO), TYPO_FOUND);
  await use(GOOD.replace("count: 7", "count: 8, evictAfter: 1h"));
  const { rules } = await get("clusterrole", "nodeplug.kube-system");
  assert.deepEqual(rules.map(({ resources, verbs }) => `${resources} ${verbs}`), [
    "pods get,delete",
  ]);
  await use(GOOD.replace("count: 7", "count: 9"));
  await counts(FUSE, 9);
  await sh("kubectl", "delete", "configmap", "mine", ...NAMESPACE);
});

test("an uninstall and the manual's clean leave nothing, once no pod holds a device", async () => {
  const [{ code }] = codeBlocks("sh").filter(({ code }) => code.includes("kubectl debug"));
  // The manual's profile makes a privileged pod, which CRI-O cannot start where root lacks a capability.
  const script = IS_CRI_O && LACKS_A_CAPABILITY ? code.replace("sysadmin", "general") : code;
  const clean = async () => {
    const env = { NODE: "test-node", IMAGE: "localhost/nodeplug:test" };
    const { stdout, stderr } = await run(["bash", "-ec", script], { env });
    const [name] = /node-debugger-\S+/.exec(stdout + stderr);
    await soon(async () =>
      assert.match((await get("pod", name, ...NAMESPACE)).status.phase, /Succeeded|Failed/)
    );
    const log = await sh("kubectl", "logs", name, ...NAMESPACE);
    await sh("kubectl", "delete", "pod", name, ...NAMESPACE);
    return log;
  };
  await sh("helm", "uninstall", "nodeplug", ...NAMESPACE, "--wait");
  await soon(async () => assert.deepEqual(await daemons(), []));
  assert.match(await clean(), new RegExp(`Cannot clean[^]*pod default/${pod.name}`));
  assert.notDeepEqual(left(), []);
  await pod.delete();
  assert.match(await clean(), /Removed/);
  assert.deepEqual(left(), []);
  const kinds = "daemonsets,pods,jobs,configmaps,serviceaccounts,clusterroles,clusterrolebindings";
  await soon(async () =>
    assert.doesNotMatch(await sh("kubectl", "get", kinds, "-A", "-o", "name"), /nodeplug/)
  );
});
