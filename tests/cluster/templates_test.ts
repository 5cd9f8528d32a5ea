// What the chart renders. These need helm and promtool, and no cluster.
import assert from "node:assert/strict";
import { cpSync, readFileSync, writeFileSync } from "node:fs";
import { test } from "node:test";
import { parse, parseAllDocuments } from "yaml";
import { loadAnyConfig } from "../../src/config/load.ts";
import { deviceClassName } from "../../src/frontends/dra/manifests.ts";
import { rightsFor } from "../../src/kube/api_rights.ts";
import { ROOT, run } from "../support/process.ts";
import { temporaryFolder } from "../support/serving.ts";

const ALERTS = `${ROOT}/deploy/chart/alerts.yaml`;

async function render(values, chart = "deploy/chart", release = ["np"]) {
  using folder = temporaryFolder();
  writeFileSync(`${folder.path}/values.json`, JSON.stringify(values));
  const { stdout, stderr } = await run([
    "helm",
    "template",
    ...release,
    chart,
    "-f",
    `${folder.path}/values.json`,
  ]);
  if (stderr !== "") throw new Error(stderr);
  const objects = parseAllDocuments(stdout).map((document) => document.toJSON());
  const of = (kind) => objects.filter((object) => object?.kind === kind);
  const [{ spec }] = of("DaemonSet"), pod = spec.template.spec;
  return { of, spec, pod, container: pod.containers[0], job: of("Job")[0]?.spec.template.spec };
}

test("the chart gives a token, and each right, only for what needs it", async () => {
  const needs = async (config, values) => {
    const { of, pod } = await render({ config, ...values });
    const rights = of("ClusterRole").flatMap(({ rules }) => rules)
      .flatMap(({ resources, verbs }) => verbs.map((verb) => `${verb} ${resources}`));
    const { automountServiceAccountToken: token } = pod;
    return { token, rights, classes: of("DeviceClass").map(({ metadata }) => metadata.name) };
  };
  const keys = (text) => `domain: t.io\nresources:\n  a: { path: /dev/a, ${text} }\n`;
  const configs = [
    ...["", "dra: false", "dra: 'no'", "dra: 'True'", "dra: on, evictAfter: 1m", "evictAfter: 5s"]
      .map(keys),
    `\ufeff${keys("dra: true").replaceAll("\n", "\r\n")}`,
    JSON.stringify({ resources: { "x.io/A_b": { path: "/dev/a", dra: true } } }),
    `x-on: &on { dra: true, evictAfter: 1m }
x-unused: { resources: { t.io/c: { path: /dev/c, dra: true } } }
resources:
  t.io/a: [{ <<: *on, path: /dev/a }, { path: /dev/b, dra: yes, onNodes: "!b" }]
  t.io/b: [{ <<: *on, path: /dev/c, dra: false }]`,
    "devices: [{ name: ab, groups: [{ paths: [{ path: /dev/a }] }] }]",
    "- devicematch: ^a$\n  nummaxdevices: 1\n",
  ];
  for (const [i, config] of configs.entries()) {
    const { resources } = await loadAnyConfig({ file: { name: "c", text: config }, env: {} });
    const events = i % 3 === 2, rights = rightsFor(resources, events);
    const classes = resources.filter(({ dra }) => dra).map(({ name }) => deviceClassName(name));
    assert.deepEqual(await needs(config, { events }), {
      token: rights.length > 0,
      rights,
      classes,
    }, config);
  }
});

test("the host's /run/udev is mounted, read-only, just when a resource has udev", async () => {
  const withKey = (text) =>
    `domain: t.io\nresources:\n  a: { path: /dev/a }\n  b: { path: /dev/b, ${text} }\n`;
  const values = ["true", "'True'", "yes", "' Y '", "ON", "false", "'no'", "off"];
  const configs = [
    ...["", ...values.map((value) => `udev: ${value}`)].map(withKey),
    "resources: { t.io/udev: { path: /dev/a, env: { udev: 'true' } } }",
    "- devicematch: ^udev$\n  nummaxdevices: 1\n",
  ];
  const mounted = [
    { name: "udev", hostPath: { path: "/run/udev", type: "DirectoryOrCreate" } },
    { name: "udev", mountPath: "/host/run/udev", readOnly: true },
  ];
  for (const config of configs) {
    const { resources } = await loadAnyConfig({ file: { name: "c", text: config }, env: {} });
    const { pod, container } = await render({ config });
    assert.deepEqual(
      [...pod.volumes, ...container.volumeMounts].filter(({ name }) => name === "udev"),
      resources.some(({ udev }) => udev) ? mounted : [],
      config,
    );
  }
});

/** Loads a config as the container would that has these variables. */
function loadIn({ env: variables }, text, more) {
  const env = Object.fromEntries(variables.map(({ name, value }) => [name, value]));
  return loadAnyConfig({ file: { name: env.NODEPLUG_CHART_CONFIG, text }, env, ...more });
}

const NEEDY = `domain: t.io
driver: d.t.io
resources:
  a: { path: /dev/a, dra: true }
  b: [{ path: /dev/b, onNodes: pi }, { path: /dev/c, udev: true, evictAfter: 1m }]`;

test("for a ConfigMap that Helm cannot read, the Job names the values that give what reading it would", async () => {
  const bare = await render({ existingConfigMap: "mine" });
  const { message } = await loadIn(bare.job.containers[0], NEEDY, { anyNode: true }).catch((e) =>
    e
  );
  assert.match((await loadIn(bare.container, NEEDY)).warnings[0], /needs: \{ dra: true/);
  const values = { existingConfigMap: "mine", ...parse(/needs: .*/.exec(message)[0]) };
  const [asked, read] = [await render(values), await render({ config: NEEDY })];
  const kinds = ["ClusterRole", "DeviceClass", "ValidatingAdmissionPolicy", "FlowSchema"];
  const given = (
    { of, pod },
  ) => [kinds.map(of), pod.volumes.slice(1), pod.automountServiceAccountToken];
  assert.deepEqual(given(asked), given(read));
  assert.deepEqual([...kinds.map((kind) => read.of(kind).length), read.pod.volumes[3].name], [
    1,
    1,
    1,
    1,
    "udev",
  ]);
  for (const container of [asked.container, asked.job.containers[0], read.job.containers[0]]) {
    assert.deepEqual((await loadIn(container, NEEDY, { anyNode: true })).warnings, []);
  }
});

test("each key of needs gives its own part alone", async () => {
  const given = async (needs) => {
    const { of, pod } = await render({ existingConfigMap: "mine", needs });
    return [
      ...of("ClusterRole").flatMap(({ rules }) => rules.flatMap(({ resources }) => resources)),
      ...of("DeviceClass").map(({ metadata }) => metadata.name),
      ...pod.volumes.map(({ name }) => name).filter((name) => name === "udev"),
    ].join();
  };
  assert.equal(await given({ driver: "d.t.io" }), "");
  assert.equal(await given({ udev: true }), "udev");
  assert.equal(await given({ evictAfter: true }), "pods");
  assert.equal(await given({ dra: true }), "resourceslices,resourceclaims");
  assert.equal(await given({ deviceClasses: ["t.io/a"] }), "resourceslices,resourceclaims,a.t.io");
  await assert.rejects(given({ deviceClasses: ["a"] }), /deviceClasses/);
});

test("the Job notices where Helm reads a merge otherwise than nodeplug", async () => {
  const config =
    "x-a: &a { udev: false }\nresources: { t.io/a: { path: /dev/a, udev: true, <<: *a } }";
  const { pod, job } = await render({ config });
  const problem = await loadIn(job.containers[0], config, { anyNode: true }).then(() => "", String);
  assert.equal(/udev: true/.test(problem), !pod.volumes.some(({ name }) => name === "udev"));
});

test("an API that the cluster lacks is named, and with no cluster nothing is checked", async () => {
  const APIS = {
    "resource.k8s.io/v1/ResourceSlice": /no ResourceSlice in resource.k8s.io\/v1, which dra needs/,
    "admissionregistration.k8s.io/v1/ValidatingAdmissionPolicy":
      /no ValidatingAdmissionPolicy.*1\.30/,
    "flowcontrol.apiserver.k8s.io/v1/FlowSchema": /no FlowSchema/,
    "monitoring.coreos.com/v1/PodMonitor": /no PodMonitor in monitoring.coreos.com\/v1.*Operator/,
    "monitoring.coreos.com/v1/PrometheusRule": /prometheusRule.enabled needs/,
  };
  const on = (apis, values) =>
    render(values, undefined, ["np", "--api-versions", ["apps/v1/DaemonSet", ...apis].join()]);
  const enabled = { enabled: true };
  const all = { needs: { dra: true }, podMonitor: enabled, prometheusRule: enabled };
  for (const [lacking, why] of Object.entries(APIS)) {
    await assert.rejects(on(Object.keys(APIS).filter((api) => api !== lacking), all), why);
  }
  await Promise.all([
    ...[on(Object.keys(APIS), all), on([], {})],
    ...[on([], { ...all, checkApis: false }), render(all)],
  ]);
});

test("the daemon and its validation get the same image, flags, variables and config", async () => {
  const digest = `sha256:${"a".repeat(64)}`,
    extraArgs = ["--domain", "x.io", "--device={name: 'a # b'}"];
  const extraEnv = [{ name: "A", value: "1" }];
  const { of, pod, job } = await render({
    ...{ image: { digest, tag: "x" }, extraArgs, extraEnv },
    ...{ existingConfigMap: "mine", config: "resources: { a: { path: /dev/a, dra: true } }" },
  });
  for (const { containers: [{ image, args, env }], volumes } of [pod, job]) {
    assert.deepEqual(
      [image, args.slice(-3), env.at(-1), volumes[0].configMap.name],
      [`localhost/nodeplug@${digest}`, extraArgs, extraEnv[0], "mine"],
    );
  }
  assert.deepEqual([of("ConfigMap"), of("DeviceClass")[0].spec.extendedResourceName], [
    [],
    "x.io/a",
  ]);
  assert.equal((await render({ validate: false })).job, undefined);
});

test("the validation prefers the daemon's nodes, and a release for a pool keeps its classes", async () => {
  const config = "resources: { t.io/a: { path: /dev/a, dra: true } }";
  const placed = async (values) => {
    const { of, pod, job } = await render({ config, ...values });
    assert.deepEqual([pod.affinity, job.nodeSelector], [values.affinity, {
      "kubernetes.io/os": "linux",
    }]);
    const { preferredDuringSchedulingIgnoredDuringExecution: terms, ...rest } =
      job.affinity?.nodeAffinity ?? {};
    assert.deepEqual(rest, {});
    const policy = of("DeviceClass")[0].metadata.annotations?.["helm.sh/resource-policy"];
    return [terms?.map(({ preference }) => preference), policy];
  };
  const nodeSelector = { pool: "lab" }, inLab = { key: "pool", operator: "In", values: ["lab"] };
  const hasGpu = { key: "gpu", operator: "Exists" };
  const byName = { matchFields: [{ key: "metadata.name", operator: "In", values: ["a"] }] };
  const nodeSelectorTerms = [{ matchExpressions: [hasGpu] }, byName];
  const affinity = {
    nodeAffinity: { requiredDuringSchedulingIgnoredDuringExecution: { nodeSelectorTerms } },
  };
  assert.deepEqual(await placed({}), [undefined, undefined]);
  assert.deepEqual(await placed({ nodeSelector }), [[{ matchExpressions: [inLab] }], "keep"]);
  assert.deepEqual(await placed({ affinity }), [nodeSelectorTerms, "keep"]);
  assert.deepEqual(await placed({ nodeSelector, affinity }), [
    [{ matchExpressions: [hasGpu, inLab] }, { ...byName, matchExpressions: [inLab] }],
    "keep",
  ]);
});

test("a key of securityContext replaces the default's, and leaves the others", async () => {
  const context = async (values) => (await render(values)).container.securityContext;
  const usual = await context({});
  assert.deepEqual([usual.seLinuxOptions, usual.capabilities], [{ type: "spc_t" }, {
    drop: ["ALL"],
  }]);
  assert.deepEqual(await context({ securityContext: { seLinuxOptions: {}, privileged: true } }), {
    ...usual,
    ...{ seLinuxOptions: {}, privileged: true, allowPrivilegeEscalation: true },
  });
});

test("a service account of any name has the rights, and the policy holds it", async () => {
  for (const create of [true, false]) {
    const { of, pod } = await render({ events: true, serviceAccount: { create, name: "mine" } });
    assert.deepEqual(
      of("ServiceAccount").map(({ metadata }) => metadata.name),
      create ? ["mine"] : [],
    );
    assert.deepEqual([pod.serviceAccountName, of("ClusterRoleBinding")[0].subjects[0].name], [
      "mine",
      "mine",
    ]);
    assert.match(of("ValidatingAdmissionPolicy")[0].spec.matchConditions[0].expression, /:mine"$/);
  }
});

test("on the host's network, the old pod goes before the new one takes its port", async () => {
  const { spec, pod, job } = await render({ hostNetwork: true });
  assert.deepEqual([pod.hostNetwork, job.hostNetwork, spec.updateStrategy.rollingUpdate.maxSurge], [
    true,
    true,
    0,
  ]);
  const updateStrategy = { type: "OnDelete" };
  assert.deepEqual((await render({ updateStrategy })).spec.updateStrategy, updateStrategy);
});

test("the last release's values give the same pod, as with --reuse-values", async () => {
  using folder = temporaryFolder();
  cpSync("deploy/chart", folder.path, { recursive: true });
  const { stdout } = await run(["git", "show", "515257f:deploy/chart/values.yaml"]);
  writeFileSync(`${folder.path}/values.yaml`, stdout);
  // That release's memory limit is among the values that are reused.
  const { resources } = parse(stdout);
  const [old, usual] = [await render({}, folder.path), await render({ resources })];
  assert.deepEqual([old.spec, old.job, old.of("ServiceAccount")], [
    usual.spec,
    usual.job,
    usual.of("ServiceAccount"),
  ]);
});

test("the PodMonitor selects the daemon alone, and the PrometheusRule has the alerts", async () => {
  const { of, spec, container } = await render({
    podMonitor: { enabled: true },
    prometheusRule: { enabled: true },
  });
  const [{ spec: monitor }] = of("PodMonitor");
  assert.deepEqual([monitor.selector, monitor.podMetricsEndpoints[0].port], [
    spec.selector,
    container.ports[0].name,
  ]);
  assert.deepEqual(
    monitor.podMetricsEndpoints[0].relabelings.map(({ targetLabel }) => targetLabel),
    ["node", "installation"],
  );
  assert.notEqual(of("Job")[0].spec.template.metadata.labels[monitor.jobLabel], "nodeplug");
  assert.deepEqual(of("PrometheusRule")[0].spec, parse(readFileSync(ALERTS, "utf8")));
});

test("promtool sees each alert fire for its trouble, and none in a rolling update", async () => {
  const TROUBLES = {
    NodeplugDown: ['up{job="nodeplug"}', "0x20"],
    NodeplugNotRegistered: ["nodeplug_registered{}", "0x20"],
    NodeplugConfigBroken: ["nodeplug_config_current{}", "0x20"],
    NodeplugHeldDeviceAway: ['nodeplug_held_hardware{state="away"}', "1x20"],
    NodeplugStartRefused: ['nodeplug_failures_total{step="preStart"}', "0x10 1x10"],
    NodeplugClaimNotPrepared: ["nodeplug_prepare_failures_total{}", "0x10 1x10"],
    NodeplugClaimStranded: ["nodeplug_stranded_claims{}", "1x20"],
    NodeplugContainerStale: ['nodeplug_followed_containers{state="failed"}', "1x20"],
    NodeplugApiProblem: ["nodeplug_api_problem{}", "1x20"],
  };
  const { groups: [{ rules }] } = parse(readFileSync(ALERTS, "utf8"));
  assert.deepEqual(rules.map(({ alert }) => alert), Object.keys(TROUBLES));
  const metrics = readFileSync("src/daemon/metrics.ts", "utf8");
  for (const name of rules.flatMap(({ expr }) => expr.match(/nodeplug_\w+/g) ?? [])) {
    assert.ok(metrics.includes(`"${name}"`), name);
  }
  const on = (pod, series, values) => ({
    series: series.replace("{", `{node="n",pod="${pod}",`),
    values,
  });
  const firing = (input_series, alerts) => ({
    ...{ interval: "1m", input_series },
    promql_expr_test: [{
      ...{ expr: 'count by (alertname, node) (ALERTS{alertstate="firing"})', eval_time: "20m" },
      exp_samples: alerts.map((name) => ({ labels: `{alertname="${name}",node="n"}`, value: 1 })),
    }],
  });
  const tests = [
    ...Object.entries(TROUBLES).map(([name, trouble]) => firing([on("a", ...trouble)], [name])),
    firing(
      [on("old", "nodeplug_registered{}", "1x20"), on("new", "nodeplug_registered{}", "0x20")],
      [],
    ),
    firing([on("a", "nodeplug_registered{}", "0x20"), on("a", "nodeplug_standby{}", "1x20")], []),
    firing([
      ...["old", "new"].map((pod) => on(pod, "nodeplug_registered{}", "0x20")),
      ...[on("old", "nodeplug_standby{}", "0x20"), on("new", "nodeplug_standby{}", "1x20")],
    ], ["NodeplugNotRegistered"]),
    firing([
      on("a", 'up{job="nodeplug",installation="kube-system/a"}', "1x20"),
      on("b", 'up{job="nodeplug",installation="kube-system/b"}', "0x20"),
    ], ["NodeplugDown"]),
  ];
  using folder = temporaryFolder();
  writeFileSync(`${folder.path}/tests.json`, JSON.stringify({ rule_files: [ALERTS], tests }));
  for (
    const words of [["check", "rules", ALERTS], ["test", "rules", `${folder.path}/tests.json`]]
  ) {
    const { code, stdout, stderr } = await run(["promtool", ...words]);
    assert.equal(code, 0, stdout + stderr);
  }
});

test("the validation runs on a tainted node, but not on one that is down", async () => {
  const DOWN = ["unreachable", "not-ready"].map((name) => `node.kubernetes.io/${name}`);
  const runsOn = async (values, keys) => {
    const { tolerations } = (await render(values)).job;
    const covers = (key, effect) => (one) =>
      (one.key ?? key) === key && (one.effect ?? effect) === effect;
    // The API server adds these to a pod that says nothing of them.
    const added = DOWN.filter((key) => !tolerations.some(covers(key, "NoExecute")))
      .map((key) => ({ key, operator: "Exists", effect: "NoExecute" }));
    return keys.map((key) =>
      ["NoSchedule", ...DOWN.includes(key) || key === "own" ? ["NoExecute"] : []].every((effect) =>
        [...tolerations, ...added].filter(covers(key, effect)).some(({ value }) => !value)
      )
    );
  };
  assert.deepEqual(await runsOn({}, [...DOWN, "gpu"]), [false, false, true]);
  assert.deepEqual(await runsOn({ hostNetwork: true }, DOWN), [false, true]);
  const tolerations = [{ key: "own", operator: "Exists" }];
  assert.deepEqual(await runsOn({ tolerations }, ["own", "gpu"]), [true, false]);
});

test("a release and a namespace whose names look like numbers stay text", async () => {
  const { of } = await render({ events: true }, undefined, ["2", "--namespace", "2027"]);
  const kinds = ["DaemonSet", "ConfigMap", "Job", "ServiceAccount", "ClusterRoleBinding"];
  assert.doesNotMatch(JSON.stringify(kinds.map(of)), /(name|namespace|instance)":\d/);
});

test("the validation's pod meets the same policies, and is never taken for a daemon's", async () => {
  const podSecurityContext = { supplementalGroups: [7] };
  const podLabels = { team: "edge", "app.kubernetes.io/name": "nodeplug" };
  const { of, job } = await render({ podLabels, podSecurityContext });
  const { labels } = of("Job")[0].spec.template.metadata;
  assert.deepEqual([labels.team, labels["app.kubernetes.io/name"]], ["edge", "nodeplug-validate"]);
  assert.deepEqual(job.securityContext, podSecurityContext);
});
