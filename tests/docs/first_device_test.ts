import assert from "node:assert/strict";
import { test } from "node:test";
import { textOf } from "../support/explanations.ts";
import { plugUsb, usbDirectory } from "../support/fixtures.ts";
import { codeBlocks } from "../support/markdown.ts";
import { load, startRig } from "../support/rig.ts";
import { scan } from "../support/scan.ts";
import { process, udevHost } from "../support/udev.ts";

for (const page of ["README.md", "docs/first-device.md"]) {
  test(`the output in ${page} is what its config and its stick give`, async () => {
    const blocks = (language) =>
      codeBlocks(language).filter((one) => one.page === page).map(({ code }) => code);
    const host = udevHost(), config = load(blocks("yaml")[0]);
    const stick = { vendor: "10c4", product: "ea60", serial: "6a1f3c", name: "Zigbee Dongle" };
    plugUsb(host, "2", { ...stick, number: 4, ttys: [0] });
    host.link(`${usbDirectory("2")}/1-2:1.0/ttyUSB0/tty/ttyUSB0/subsystem`, "/sys/class/tty");
    process(host, "/dev/ttyUSB0", { links: ["serial/by-id/usb-Zigbee_Dongle_6a1f3c-if00-port0"] });
    const scanned = await scan(host);
    await using rig = await startRig(config, host);
    await rig.during(rig.kubelet.admit({ [config.resources[0].name]: 1 }, { name: "zigbee" }));
    const [explained, ...earlier] = blocks("text").reverse();
    assert.equal(explained.trimEnd(), textOf(await rig.explain(), { isVerbose: true }).trimEnd());
    for (const part of earlier) assert.ok(`${scanned}\n`.includes(part), scanned);
  });
}
