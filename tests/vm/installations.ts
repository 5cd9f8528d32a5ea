// The two ways in which nodeplug runs on the guest's node, each with just the privileges that it ships with.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";
import process from "node:process";
import { parse } from "yaml";
import { ROOT } from "../support/process.ts";
import { addPod, node, soon, VM } from "./guest.ts";

/** deploy/nodeplug.service with deploy/follow.conf, which node.sh has put in place. */
const unit = {
  install: () => {},
  start: () => node("run systemctl start nodeplug"),
  stop: () => node("run systemctl stop nodeplug"),
  log: () => readFileSync(`${VM}/share/nodeplug.log`, "utf8"),
};

const isRunning = async () =>
  /^nodeplug$/m.test(await node("run sh -c 'cat /proc/[0-9]*/comm 2>/dev/null; true'"));

/** The chart's pod with `follow: true`, as a static pod. */
const chart = {
  install: () => node("run ctr -n k8s.io images import /share/nodeplug.tar"),
  async start() {
    await addPod("nodeplug", chartsPod());
    await soon(async () => assert.ok(await isRunning()));
  },
  async stop() {
    await node("run rm /etc/pods/nodeplug.json");
    await soon(async () => assert.ok(!await isRunning()));
  },
  log: () => node("run sh -c 'cat /var/log/pods/*_nodeplug-*/*/*.log 2>/dev/null; true'"),
};

export const INSTALLATIONS = { unit, chart };

/** What the chart renders, changed only where a node with no API server and no pod network needs it. */
function chartsPod() {
  const values = `${VM}/values.json`;
  // The emulated kubelet would leave next to nothing of the guest's one core to a pod that asks for 10m.
  const resources = { requests: { cpu: "900m" } };
  const given = { follow: true, hostNetwork: true, image: { tag: "test" }, resources };
  writeFileSync(values, JSON.stringify(given));
  const rendered = execFileSync(`${process.env.TOOLS_DIR}/conda/bin/helm`, [
    ...["template", "nodeplug", `${ROOT}/deploy/chart`, "--values", values],
    ...["--show-only", "templates/daemonset.yaml"],
  ], { encoding: "utf8" });
  const { spec } = parse(rendered).spec.template, [container] = spec.containers;
  delete spec.serviceAccountName;
  spec.volumes = spec.volumes.map((volume) =>
    volume.configMap ? { name: volume.name, hostPath: { path: "/etc/nodeplug" } } : volume
  );
  // Under emulation the daemon may take longer to start than the probe allows.
  delete container.livenessProbe;
  return spec;
}
