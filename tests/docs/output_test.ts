// The output that the manual shows is what the commands really print. That of the Start and
// Troubleshooting pages is checked on the test cluster.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { hardwareIn } from "../../src/report/answers.ts";
import { hardwareTable } from "../../src/terminal/hardware_table.ts";
import { startNode } from "../../testing.ts";
import { codeBlocks } from "../support/markdown.ts";
import { run, RUNTIMES } from "../support/process.ts";
import { temporaryFolder } from "../support/serving.ts";

test("the table of a home whose Z-Wave stick is unplugged", async () => {
  const sticks = (name) => ({ usb: { name }, nodes: ["tty"] });
  const resources = { zigbee: sticks("Zigbee*"), zwave: sticks("Z-Wave*") };
  await using node = await startNode({ domain: "example.com", resources });
  const model = { vendor: "10c4", product: "ea60" };
  node.plugUsb({ ...model, serial: "6a1f3c", name: "Zigbee Dongle" });
  const zwave = node.plugUsb({ ...model, serial: "d94b07", name: "Z-Wave Stick" });
  await node.admit({ zigbee: 1 }, { name: "zigbee2mqtt" });
  await node.admit({ zwave: 1 }, { name: "zwave-js" });
  zwave.unplug();
  await node.clock.advance(5000);

  const table = hardwareTable(hardwareIn([{ answer: await node.plugin.explain() }]), 80);
  const { code } = codeBlocks("text").find(({ page }) => page === "docs/reference/commands.md");
  assert.equal(code.trimEnd(), table.join("\n"));
});

test("the README's picture is a part of the demo", async () => {
  using host = temporaryFolder();
  const { stdout } = await run([...RUNTIMES.tsx, "demo", "--host-root", host.path], {
    env: { COLUMNS: "" },
  });
  const pictured = readFileSync("docs/demo.svg", "utf8").match(/<text .*/g)
    .map((line) => line.replace(/<[^>]*>/g, ""));
  assert.ok(stdout.replace(/\n+/g, "\n").includes(pictured.join("\n")), stdout);
});
