// The code for `udev` is loaded only for a config that has the key. Each case runs in a process of its own,
// in which a hook of Node's notes every import.
import assert from "node:assert/strict";
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { test } from "node:test";
import { ROOT, run, RUNTIMES } from "../support/process.ts";
import { temporaryFolder } from "../support/serving.ts";

const FOR_FOLDERS = readdirSync(`${ROOT}/src/udev`).map((name) => `src/udev/${name}`);
const FOR_EVENTS = ["src/follow/linux/udev_events.ts", "src/follow/udev_message.ts"];

const HOOK = `
  import { appendFileSync } from "node:fs";
  export async function resolve(specifier, context, next) {
    const resolved = await next(specifier, context);
    appendFileSync(new URL("imports", import.meta.url), context.parentURL + " " + resolved.url + "\\n");
    return resolved;
  }`;

/** A container gets a stick, which is replugged, and restarts. Only its events go to the real kernel's code. */
const program = (keys, folder) => `
  import "${ROOT}/src/cli/serve.ts";
  import "${ROOT}/src/follow/linux/open.ts";
  import { createKernel } from "${ROOT}/src/follow/linux/kernel.ts";
  import { startFollowing } from "${ROOT}/tests/support/containers.ts";
  import { SETTLE_MS } from "${ROOT}/tests/support/rig.ts";
  import { plugStick, udevHost } from "${ROOT}/tests/support/udev.ts";

  const host = udevHost(), stick = plugStick(host, "A", { port: 1, tty: 0 });
  await using rig = await startFollowing({ a: "usb: { serial: A }, ${keys}" }, host);
  // The folder has no /proc, so nothing is sent.
  rig.kernel.sendEvents = createKernel("${folder}", { version: 2, directory: "${folder}" }).sendEvents;
  const container = await rig.run("a");
  stick.unplug();
  plugStick(host, "A", { port: 1, tty: 1 });
  await rig.settle(SETTLE_MS);
  await rig.rerun(container);`;

/** The files of udev's code that the program came to import, by way of any others. */
async function loadedWith(keys) {
  using folder = temporaryFolder();
  const files = {
    "hook.mjs": HOOK,
    "program.mts": program(keys, folder.path),
    "main.mjs": `
      import { register } from "node:module";
      register("./hook.mjs", import.meta.url);
      await import("./program.mts");`,
  };
  for (const name in files) writeFileSync(`${folder.path}/${name}`, files[name]);
  const { code, stderr } = await run([...RUNTIMES.tsx.slice(0, -1), `${folder.path}/main.mjs`]);
  assert.equal(code, 0, stderr);

  const imports = readFileSync(`${folder.path}/imports`, "utf8").trim().split("\n")
    .map((line) => line.replaceAll(`file://${ROOT}/`, "").split(" "))
    // The test kit fetches this code ahead of any need, for the sake of its clock.
    .filter(([from, to]) => !(from === "src/testing/instance.ts" && FOR_FOLDERS.includes(to)));
  // The loop also visits what is added to the set while it runs.
  const reached = new Set([`file://${folder.path}/main.mjs`]);
  for (const file of reached) {
    for (const [from, to] of imports) if (from === file) reached.add(to);
  }
  assert.ok(reached.has("src/daemon/daemon.ts"));
  return [...FOR_FOLDERS, ...FOR_EVENTS].filter((file) => reached.has(file));
}

test("with no udev in the config none of its code is loaded, even for follow", async () => {
  assert.deepEqual(await loadedWith("follow: true"), []);
});

test("udev loads its code, and that for events only beside follow", async () => {
  assert.deepEqual(await loadedWith("udev: true"), FOR_FOLDERS);
  assert.deepEqual(await loadedWith("udev: true, follow: true"), [...FOR_FOLDERS, ...FOR_EVENTS]);
});
