import assert from "node:assert/strict";
import { parse } from "yaml";
import { findShadows } from "../../src/config/shadows.ts";
import { fleetConfig, readReport } from "../../src/scan/fleet.ts";
import { load, startRig } from "./rig.ts";
import { scan, scanEntries, uncomment } from "./scan.ts";

/** A host's report as `scan --json` prints it, with null for what is not set. */
export async function reportOf(host) {
  const entries = await scanEntries(host);
  return JSON.parse(JSON.stringify({ domain: "nodeplug.local", entries }, (_, v) => v ?? null));
}

/** The cluster's config, from what `scan --json` printed on each node. */
export function configFor(scans) {
  return fleetConfig(scans.map(({ node, report }) => ({ node, report: readReport(report) })));
}

/** The device files of each device that a node offers with a config, without those that all share. */
export async function offeredOn(host, text, NODE_NAME) {
  const config = load(text, { env: { NODE_NAME } });
  await using rig = await startRig(config, host);
  const { resources } = await rig.explain();
  return resources.flatMap(({ name, devices, misses }, i) => {
    const shared = config.resources[i].with?.map(({ pattern }) => pattern) ?? [];
    assert.deepEqual(misses.filter(({ reason }) => /nodeplug\.local\//.test(reason)), [], name);
    return devices.map(({ health, container }) => {
      assert.equal(health, "Healthy", name);
      return container.nodes.map(({ target }) => target)
        .filter((path) => !shared.some((common) => path.startsWith(common))).sort().join(" ");
    });
  }).sort();
}

/** Checks what `validate --strict` does, and that another YAML reader takes the text too. */
export function assertStrict(text) {
  const config = load(text, { anyNode: true });
  assert.deepEqual([...config.warnings, ...findShadows(config)], [], text);
  return parse(text).resources;
}

/** Writes the config for some hosts, and checks that each offers with it just what its own scan offers. */
export async function checkedFleet(hosts) {
  const scans = [];
  for (const [node, host] of Object.entries(hosts)) {
    scans.push({ node, report: await reportOf(host) });
  }
  const text = configFor(scans), resources = assertStrict(text);
  assert.equal(configFor(scans.toReversed()), text, "the order of the answers matters");
  for (const [node, host] of Object.entries(hosts)) {
    const own = await offeredOn(host, await scan(host), node);
    assert.deepEqual(await offeredOn(host, text, node), own, `${node} in\n${text}`);
  }
  return { text, resources, uncommented: uncomment(text.replace(/^ {2}# ( {2}[- ])/gm, "  $1")) };
}
