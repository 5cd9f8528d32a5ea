import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { hardwareIn } from "../../src/report/answers.ts";
import { hardwareTable } from "../../src/terminal/hardware_table.ts";
import { messageLines } from "../../src/terminal/messages.ts";
import { Progress } from "../../src/terminal/progress.ts";
import { widthOf } from "../../src/terminal/wrap.ts";
import { explanationLines } from "../../src/terminal/explanation_text.ts";

const CONTROL = /[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/u;
const text = fc.string({
  unit: fc.constantFrom(
    ..."ab /.-",
    "\x1b[2J",
    "\n",
    "\r",
    "\x07",
    "\x9b",
    "\u202e",
    "漢",
    "e\u0301",
    "🔌",
  ),
  minLength: 1,
  maxLength: 90,
  size: "max",
});
const holder = fc.record({ namespace: text, pod: text, container: text, id: text, resource: text });
const hardware = fc.record({
  ...{
    resource: fc.constant("t.io/a"),
    id: text,
    label: text,
    serial: text,
    port: text,
    reason: text,
  },
  files: fc.array(text, { maxLength: 2 }),
  state: fc.constantFrom("free", "in use", "away", "withheld"),
  ...{ shares: fc.nat(100), held: fc.nat(1), free: fc.nat(1) },
  holders: fc.array(holder, { maxLength: 2 }),
});
const answer = fc.record({
  resources: fc.tuple(fc.record({
    ...{
      name: fc.constant("t.io/a"),
      devices: fc.constant([]),
      advice: fc.array(text, { maxLength: 1 }),
    },
    misses: fc.array(
      fc.record({ subject: text, reason: text, sort: fc.constantFrom("hint", "lacking") }),
      { maxLength: 2 },
    ),
  })),
  hardware: fc.array(hardware, { maxLength: 3 }),
  ...Object.fromEntries(
    ["stranded", "away", "stale", "others"].map((key) => [key, fc.array(holder, { maxLength: 1 })]),
  ),
  skipped: fc.array(fc.record({ name: text, reason: text }), { maxLength: 1 }),
  warnings: fc.array(text, { maxLength: 1 }),
  apiProblems: fc.array(fc.record({ reason: text }), { maxLength: 1 }),
  claimProblems: fc.array(fc.record({ claim: text, reason: text }), { maxLength: 1 }),
  holdersUnknown: text,
});

test("whatever devices and pods are called, the text fits and has no control character", () => {
  const answers = fc.array(fc.record({ node: text, answer }), { minLength: 1, maxLength: 2 });
  fc.assert(
    fc.property(answers, fc.constantFrom(80, 160), fc.boolean(), (answers, columns, isVerbose) => {
      const lines = [
        ...hardwareTable(hardwareIn(answers), columns),
        ...explanationLines(answers, { columns, isVerbose }),
      ];
      assert.deepEqual(lines.filter((line) => CONTROL.test(line) || widthOf(line) > columns), []);
    }),
    { seed: 22, numRuns: 40 },
  );
});

test("the table gives up a domain and IDs before it cuts a word, and in a pipe cuts nothing", () => {
  const line = {
    ...{
      node: "pi-1",
      resource: "example.com/zigbee",
      label: "Zigbee Dongle (10c4:ea60)",
      serial: "6a1f3c",
    },
    ...{
      files: ["/dev/ttyUSB0"],
      port: "0000:00:14.0-usbv2-2",
      state: "in use",
      shares: 1,
      held: 1,
    },
    holders: [{ namespace: "home", pod: "zigbee2mqtt-5d8f7c9b4-x2x7k" }],
  };
  assert.deepEqual(hardwareTable([line, { ...line, state: "away" }], 80), [
    "NODE  RESOURCE  MODEL          SERIAL  WHERE       STATE   POD",
    "pi-1  zigbee    Zigbee Dongle  6a1f3c  ttyUSB0     in use  zigbee2mqtt-5…4-x2x7k",
    "pi-1  zigbee    Zigbee Dongle  6a1f3c  was port 2  away    zigbee2mqtt-5…4-x2x7k",
  ]);
  assert.match(
    hardwareTable([line])[1],
    /example.com\/zigbee .*\(10c4:ea60\) .*\/dev\/ttyUSB0 in 0000:00:14.0-usbv2-2 .*home\/zigbee2mqtt-5d8f7c9b4-x2x7k$/,
  );
});

test("with long names, the table gives up a column to keep the others readable", () => {
  const line = {
    ...{
      node: "nuc-rack-01",
      resource: "t.io/zigbee",
      label: "ITead Sonoff Zigbee 3.0 USB Dongle Plus",
    },
    ...{ serial: "f2a1c0de77b3ec118c9d", files: ["/dev/dri/renderD128"], state: "withheld" },
    holders: [{ namespace: "home", pod: "zigbee2mqtt-5d8f7c9b4-x2x7k" }],
  };
  assert.deepEqual(hardwareTable([line], 80), [
    "NODE         RESOURCE  MODEL           SERIAL          STATE     POD",
    "nuc-rack-01  zigbee    ITead Sonoff …  f2a1c0de7…8c9d  withheld  zigbee2mq…x2x7k",
  ]);
});

test("a message is broken for a terminal alone", () => {
  const message = "word ".repeat(30).trim();
  assert.deepEqual(messageLines(message, {}), [message]);
  assert.deepEqual(
    messageLines(message, { isTTY: true, columns: 80 }).map(({ length }) => length),
    [74, 76],
  );
});

test("progress names who is waited for, is wiped, and never reaches a pipe", () => {
  for (const isTTY of [true, false]) {
    const written = [],
      progress = new Progress({ isTTY, write: (text) => written.push(text) }, ["a", "b"]);
    progress.done("a");
    progress.end();
    const expected = ["0 of 2 answered. Waiting for a and b", "1 of 2 answered. Waiting for b", ""];
    assert.deepEqual(written, isTTY ? expected.map((text) => `\r\x1b[K${text}`) : []);
  }
});
