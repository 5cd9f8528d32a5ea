import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { once } from "node:events";
import { mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:net";
import { test } from "node:test";
import { dropPinnedProgram } from "../../src/follow/linux/pinned_program.ts";
import { setProperties } from "../../src/follow/linux/systemd.ts";
import { parseRule } from "../../src/follow/rules.ts";
import { deviceAllow, replyIn, setUnitProperties } from "../../src/follow/systemd_messages.ts";
import { temporaryFolder } from "../support/serving.ts";

/** A message with five bytes of header fields, and perhaps a string as its body. */
function message(type, text) {
  const body = Buffer.from(text === undefined ? "" : `....${text}\0`), head = Buffer.alloc(24);
  head.set([0x6c, type, 0, 1, body.length]);
  head[12] = 5;
  return Buffer.concat([head, body]);
}

test("systemd's list is emptied, and then given each rule in its own words", () => {
  const rules = ["c *:* m", "c 136:* rwm", "b 8:16 r"].map(parseRule);
  assert.deepEqual(deviceAllow(rules), [
    ["DeviceAllow", []],
    ["DeviceAllow", [["char-*", "m"], ["char-136", "rwm"], ["/dev/block/8:16", "r"]]],
  ]);
});

test("a call's body is aligned as D-Bus wants it", () => {
  const bytes = Buffer.from(setUnitProperties("u", [["P", []], ["P", [["a", "b"]]]]));
  const body = bytes.subarray(-bytes.readUInt32LE(4));
  assert.equal((bytes.length - body.length) % 8, 0);
  const property = "01000000 5000 05612873732900 000000";
  assert.equal(
    body.toString("hex"),
    `01000000 7500 0000 01000000 3e000000
    ${property} 00000000 00000000
    ${property} 0e000000 00000000 01000000 6100 0000 01000000 6200`.replace(/\s/g, ""),
  );
});

test("a reply is found after signals, and only once all of it has come", () => {
  const stream = Buffer.concat([message(4, "signal"), message(3, "No such unit")]);
  const signal = message(4, "signal").length;
  for (let n = 0; n < stream.length; n++) {
    // A signal that has all come is not kept.
    const unread = stream.subarray(n < signal ? 0 : signal, n);
    assert.deepEqual(replyIn(stream.subarray(0, n)), { unread });
  }
  assert.deepEqual(replyIn(stream), { error: "No such unit" });
  assert.deepEqual(replyIn(message(2)), { error: undefined });
});

test("a refusal, an error and a hang-up are each told", async () => {
  using folder = temporaryFolder();
  const path = `${folder.path}/private`;
  let answers;
  const server = createServer((socket) =>
    socket.on("data", () => answers.length > 0 ? socket.write(answers.shift()) : socket.end())
      .on("error", () => {})
  );
  await once(server.listen(path), "listening");
  const call = (...given) => (answers = given, setProperties(path, { unit: "u", properties: [] }));
  try {
    await call("OK 1\r\n", message(2));
    await assert.rejects(call("REJECTED\r\n"), /does not take nodeplug for root/);
    await assert.rejects(call("OK 1\r\n", message(3, "No such unit")), /^Error: No such unit$/);
    await assert.rejects(call("OK 1\r\n"), /hung up/);
  } finally {
    await new Promise((resolve) => server.close(resolve));
  }
});

test("a systemd that never answers is given up on", async () => {
  using folder = temporaryFolder();
  const path = `${folder.path}/private`, timeout = new AbortController();
  const server = createServer((socket) => socket.on("data", () => timeout.abort()));
  await once(server.listen(path), "listening");
  const call = setProperties(path, { unit: "u", properties: [], deadline: timeout.signal });
  await assert.rejects(call, /does not answer/);
  // This waits for the connection to end, so it shows that the call has hung up.
  await new Promise((resolve) => server.close(resolve));
});

test("a drop-in takes away a pinned device program, and is removed after its scope", async () => {
  using folder = temporaryFolder();
  const at = (name) => `${folder.path}/${name}`, pin = "BPFProgram=device:/sys/fs/bpf/crun/x";
  const start = (unit, ...lines) => {
    writeFileSync(at(unit), ["[Scope]", ...lines, ""].join("\n"));
    return dropPinnedProgram(folder.path, unit);
  };
  await start("runc.scope", "DeviceAllow=char-136 rwm");
  await start("a.scope", "BPFProgram=", pin, "BPFProgram=ingress:/sys/fs/bpf/filter");
  assert.equal(
    readFileSync(at("a.scope.d/90-nodeplug.conf"), "utf8"),
    "[Scope]\nBPFProgram=\nBPFProgram=ingress:/sys/fs/bpf/filter\n",
  );

  await start("b.scope", pin);
  rmSync(at("a.scope"));
  mkdirSync(at("others.scope.d"));
  await start("c.scope", pin);
  assert.deepEqual(readdirSync(folder.path, { recursive: true }).sort(), [
    ...["b.scope", "b.scope.d", "b.scope.d/90-nodeplug.conf"],
    ...["c.scope", "c.scope.d", "c.scope.d/90-nodeplug.conf"],
    ...["others.scope.d", "runc.scope"],
  ]);
});
