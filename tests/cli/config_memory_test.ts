import assert from "node:assert/strict";
import { mkdirSync, writeFileSync } from "node:fs";
import process from "node:process";
import { test } from "node:test";
import { placesIn, ROOT, start } from "../support/process.ts";
import { temporaryFolder } from "../support/serving.ts";

const filled = (unit, length = 250_000) => unit.repeat(length / unit.length);
const numbered = (length, item) => Array.from({ length }, (_, i) => item(i)).join("");
const resources = (lines) => `domain: t.io\nresources:\n${lines}`;

const stick = (i) =>
  `  stick-${i}:
    usb: { vendor: "0403", product: "6001", serial: FT${i}ABCD }
    containerPath: { tty: /dev/stick }
    cdi: true
    owner: "1000:1000"
    env: { BENCH: b${i} }
    onNodes: [elsewhere]\n`;

/** Some pass a limit on the text, and the others stay just below them all. */
const HOSTILE = [
  filled("[", 100_000) + filled("]", 100_000),
  `[${filled("a,")}]`,
  filled("a: b: c\n"),
  filled("- "),
  filled("-\n"),
  `${filled("\n")}]`,
  filled('- "a"#\n', 130_000),
  `{${filled("a,", 39_000)}}`,
  `[${filled("[[[[[[[[[]]]]]]]]],", 37_000)}]`,
  resources(`  x: { bundle: [${filled(`[${filled("a,", 3900)}],`, 39_000)}] }`),
  resources(
    `  x: &x { ${numbered(1900, (i) => `k${i},`)} }\n${numbered(9, (i) => `  r${i}: *x\n`)}`,
  ),
  resources(`  x: { path: [&a "/${filled("*/", 3900)}", ${filled("*a,", 2900)}] }`),
];

test("any config is reloaded or refused in a small heap", async () => {
  using folder = temporaryFolder();
  const config = `${folder.path}/c.yaml`;
  writeFileSync(config, "resources: {}");
  mkdirSync(`${folder.path}/plugins`);
  // The idle daemon takes half of this heap, and V8 ends a process that outgrows it.
  const node = [process.execPath, "--max-old-space-size=18", "--max-semi-space-size=1"];
  const flags = ["--config", config, ...placesIn(folder.path)];
  await using daemon = start([...node, `${ROOT}/build/nodeplug.cjs`, ...flags]);
  await daemon.logged(/Starting/);
  for (const [i, text] of HOSTILE.entries()) {
    writeFileSync(config, text);
    await daemon.logged(/Cannot reload/, i + 1);
  }
  writeFileSync(config, resources(numbered(500, stick)));
  await daemon.logged(/Reloaded/);
  assert.equal((await daemon.stop("SIGTERM")).code, 0);
});
