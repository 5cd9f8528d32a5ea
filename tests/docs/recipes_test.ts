// The recipes that rest on udev give a pod what their text says, on a host in memory.
import assert from "node:assert/strict";
import { test } from "node:test";
import { Machine, usbPlace } from "../support/machine.ts";
import { codeBlocks } from "../support/markdown.ts";
import { load, startRig } from "../support/rig.ts";
import { process, udevHost, udevIn } from "../support/udev.ts";

/** The config of the recipe that has a resource. */
function recipeWith(resource) {
  const { code } = codeBlocks("yaml").find(({ page, code }) =>
    page === "docs/operate/recipes.md" && code.includes(`\n  ${resource}:`)
  );
  return load(code);
}

test("in place of Intel's plugin, a pod has both nodes of its GPU and their links alone", async () => {
  const machine = new Machine(udevHost());
  const gpus = ["i915", "xe"].map((driver, n) => {
    const address = `0000:0${n + 1}:00.0`;
    const nodes = { drm: [`dri/card${n}`, `dri/renderD${128 + n}`], graphics: [`fb${n}`] };
    machine.pci(address, { id: "8086:56c0", driver, nodes });
    const links = {
      [`/dev/dri/by-path/pci-${address}-card`]: `/dev/dri/card${n}`,
      [`/dev/dri/by-path/pci-${address}-render`]: `/dev/dri/renderD${128 + n}`,
    };
    for (const [link, path] of Object.entries(links)) {
      process(machine.host, path, { links: [link.slice("/dev/".length)] });
    }
    return { driver, links };
  });
  await using rig = await startRig(recipeWith("gpu.intel.com/i915"), machine.host);
  for (const { driver, links } of gpus) {
    const pod = await rig.admit(`gpu.intel.com/${driver}`);
    assert.deepEqual(Object.keys(rig.inside(pod)).sort(), Object.values(links));
    assert.deepEqual(udevIn(rig, pod).links, links);
  }
});

test("the input recipe's pod has its scanner and its touch screen, and not the keyboard", async () => {
  const machine = new Machine(udevHost());
  const plugInput = (parent, n, name) => {
    const hardware = `${parent}/input/input${n}`;
    machine.device(hardware, "input", { files: { name } });
    machine.device(`${hardware}/event${n}`, "input", { node: `input/event${n}`, hardware });
    process(machine.host, `/dev/input/event${n}`, { links: [`input/by-path/place-${n}`] });
  };
  machine.usb(1, { number: 2, vendor: "05e0", product: "1200", interfaces: ["03/01/01"] });
  plugInput(`${usbPlace(1)}/1-1:1.0`, 0, "Bar Code Scanner");
  plugInput("/sys/devices/platform/touch", 1, "Goodix Capacitive TouchScreen");
  plugInput("/sys/devices/platform/i8042", 2, "AT Translated Set 2 keyboard");
  await using rig = await startRig(recipeWith("example.com/scanner"), machine.host, {
    checkpoint: true,
  });
  const pod = await rig.admit(["example.com/scanner", "example.com/touch"]);
  const inside = await rig.restart(pod);
  assert.deepEqual(Object.keys(inside).sort(), ["/dev/input/event0", "/dev/input/event1"]);
  assert.deepEqual(udevIn(rig, pod).links, {
    "/dev/input/by-path/place-0": "/dev/input/event0",
    "/dev/input/by-path/place-1": "/dev/input/event1",
  });
});
