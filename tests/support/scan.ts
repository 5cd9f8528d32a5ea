import assert from "node:assert/strict";
import { parse } from "yaml";
import { systemClock } from "../../src/core/clock.ts";
import { Host } from "../../src/host/host.ts";
import { toJson, toYaml } from "../../src/scan/render.ts";
import { survey } from "../../src/scan/survey.ts";
import { load, startRig } from "./rig.ts";

const entriesOn = (fs) => survey(new Host({ fs, hostRoot: "/", clock: systemClock }));

export const scan = async (fs) => toYaml(await entriesOn(fs));
/** What `scan --json` prints. */
export const report = async (fs) =>
  JSON.parse(JSON.stringify(toJson(await entriesOn(fs)), (_, value) => value ?? null));
export const scanEntries = async (fs) => toJson(await entriesOn(fs)).entries;

export const uncomment = (text) =>
  text.replace(/^resources: \{\}.*/m, (line) => /^ {2}# /m.test(text) ? "resources:" : line)
    .replace(/^ {2}# ( {2}\w+:|[\w"-]+:$)/gm, "  $1");

function nodesIn(fs, path) {
  const { type } = fs.entry(path) ?? {};
  if (type === "dir") return fs.list(path).flatMap((name) => nodesIn(fs, `${path}/${name}`));
  return type === "char" || type === "block" ? [path] : [];
}

/**
 * Scans a host and checks what must hold on any: all hardware has an entry, and each resource serves
 * its own hardware and no other, both as it is and with everything uncommented.
 */
export async function checkedScan(fs) {
  const text = await scan(fs), entries = await scanEntries(fs);
  const parts = entries.flatMap(({ hardware }) => hardware);
  const known = new Set(parts.flatMap(({ address, nodes }) => [address, ...nodes]));
  for (const path of entries.flatMap(({ shared }) => shared)) known.add(path);
  const all = [...nodesIn(fs, "/dev"), ...fs.list("/sys/bus/pci/devices")];
  assert.deepEqual(all.filter((name) => !known.has(name)), [], "hardware with no entry");
  for (const { status, reason } of entries) assert.equal(!reason, status === "offered");

  const served = [];
  for (const [yaml, isAll] of [[text, false], [uncomment(text), true]]) {
    const expected = entries.filter(({ name, status }) => name && (isAll || status === "offered"));
    const configs = Object.fromEntries(expected.map(({ name, config }) => [name, config]));
    assert.deepEqual(parse(yaml).resources, configs);
    assert.deepEqual(load(yaml).warnings, []);
    await using rig = await startRig(load(yaml), fs);
    const { resources } = await rig.explain();
    assert.equal(resources.length, expected.length);
    served.push(Object.fromEntries(resources.map(({ devices, misses }, i) => {
      const { name, hardware, config } = expected[i];
      const faults = misses.filter(({ reason, minor }) => !minor && !/^exclude/.test(reason));
      assert.deepEqual(faults, [], name);
      assert.deepEqual(new Set(devices.map(({ health }) => health)), new Set(["Healthy"]), name);
      if (!config.vfio && !config.bundle) assert.equal(devices.length, hardware.length, name);
      const own = new Set(hardware.flatMap(({ nodes }) => nodes));
      const common = [...config.with ?? [], "/dev/vfio/vfio", "/dev/iommu"];
      const strays = devices.flatMap(({ container }) => container.nodes)
        .filter(({ target }) => !own.has(target) && !common.includes(target));
      // A whole network adapter comes with its clock, which is only listed.
      if (config.nodes || !config.pci) assert.deepEqual(strays, [], name);
      const view = ({ container }) =>
        Object.fromEntries(container.nodes.map((node) => [node.containerPath, node.target]));
      return [name, devices.map(view)];
    })));
  }
  const [offered, uncommented] = served;
  /** The entry that has a node, an address or IDs. */
  const entry = (wanted) =>
    entries.find(({ hardware }) =>
      hardware.some(({ address, id, nodes }) => [address, id, ...nodes].includes(wanted))
    );
  return { text, entries, entry, offered, uncommented };
}
