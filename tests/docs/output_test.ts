// The output that the manual shows is what its configs and its sticks really give.
import assert from "node:assert/strict";
import { test } from "node:test";
import { hardwareIn } from "../../src/report/answers.ts";
import { howItStands } from "../../src/report/pod/scheduled.ts";
import { fleetConfig } from "../../src/scan/fleet.ts";
import { explanationLines } from "../../src/terminal/explanation_text.ts";
import { hardwareTable } from "../../src/terminal/hardware_table.ts";
import { noticeLines } from "../../src/terminal/notices_text.ts";
import { startNode } from "../../testing.ts";
import { textOf } from "../support/explanations.ts";
import { plugUsb, usbDirectory } from "../support/fixtures.ts";
import { codeBlocks } from "../support/markdown.ts";
import { load, startRig } from "../support/rig.ts";
import { report } from "../support/scan.ts";
import { process, udevHost } from "../support/udev.ts";

const ZIGBEE = { vendor: "10c4", product: "ea60", serial: "6a1f3c", name: "Zigbee Dongle" };

const blocksOf = (page, language) =>
  codeBlocks(language).filter((one) => one.page === page).map(({ code }) => code.trimEnd());

test("the first device's scan and explanation", async () => {
  const page = "docs/first-device.md", host = udevHost(), config = load(blocksOf(page, "yaml")[0]);
  plugUsb(host, "2", { ...ZIGBEE, number: 4, ttys: [0] });
  host.link(`${usbDirectory("2")}/1-2:1.0/ttyUSB0/tty/ttyUSB0/subsystem`, "/sys/class/tty");
  process(host, "/dev/ttyUSB0", { links: ["serial/by-id/usb-Zigbee_Dongle_6a1f3c-if00-port0"] });
  const scanned = fleetConfig([{ node: "pi-1", report: await report(host) }]);
  await using rig = await startRig(config, host);
  await rig.during(rig.kubelet.admit({ [config.resources[0].name]: 1 }, { name: "zigbee" }));
  const answers = [{ node: "pi-1", answer: await rig.explain() }];
  const explained = [...explanationLines(answers, { columns: 80, isVerbose: true })].join("\n");
  const [part, explanation] = blocksOf(page, "text");
  assert.ok(scanned.includes(part), scanned);
  assert.equal(explanation, explained.trimEnd());
});

test("the tables and the problems of a home whose Z-Wave stick is unplugged", async () => {
  const sticks = (name) => ({ usb: { name }, nodes: ["tty"] });
  const resources = { zigbee: sticks("Zigbee*"), zwave: sticks("Z-Wave*") };
  await using first = await startNode({ domain: "example.com", resources });
  await using second = await startNode({ domain: "example.com", resources });
  first.plugUsb(ZIGBEE);
  second.plugUsb({ ...ZIGBEE, serial: "77c2e1" });
  const zwave = first.plugUsb({ ...ZIGBEE, serial: "d94b07", name: "Z-Wave Stick" });
  await first.admit({ zigbee: 1 }, { name: "zigbee2mqtt" });
  await first.admit({ zwave: 1 }, { name: "zwave-js" });
  zwave.unplug();
  const answerOf = async (node) => (await node.clock.advance(5000), await node.plugin.explain());
  const answer = await answerOf(first);
  const answers = [{ node: "pi-1", answer }, { node: "pi-2", answer: await answerOf(second) }];
  const tableOf = (answers) => hardwareTable(hardwareIn(answers), 80).join("\n");

  assert.deepEqual(blocksOf("docs/commands.md", "text"), [
    tableOf([{ answer }]),
    textOf(answer).trimEnd(),
  ]);
  const pod = {
    metadata: { name: "zwave-js", namespace: "default" },
    spec: { nodeName: "pi-1", containers: [] },
    status: { phase: "Running" },
  };
  const [table, why] = blocksOf("docs/kubectl.md", "text");
  assert.deepEqual([table, ...blocksOf("README.md", "text")], [tableOf(answers), tableOf(answers)]);
  const notices = howItStands({ pod }, answers).flatMap((notice) => noticeLines(notice, 80));
  assert.equal(why.replace(/^Pod .*\n\n/, ""), notices.join("\n").trimEnd());
});
