import assert from "node:assert/strict";
import type { FileHandle } from "node:fs/promises";
import { test } from "node:test";
import { MemoryHost, startNode } from "nodeplug/testing";
import { labConfig } from "./lab.ts";

/** A node with one board, whose flash is in memory. The real `open` would reach this machine's own disk. */
async function startLab() {
  const board = { flash: new Uint8Array(4 * 1024 * 1024) };
  const handle = {
    read: (_buffer: unknown, _offset: number, length: number, at: number) => (
      { bytesRead: board.flash.subarray(at, at + length).length }
    ),
    writeFile: (bytes: Uint8Array) => board.flash.set(bytes),
    async [Symbol.asyncDispose]() {},
  };
  const open = (path: string) => {
    assert.match(path, /\/dev\/sdb$/);
    return Promise.resolve(handle as unknown as FileHandle);
  };
  const host = new MemoryHost();
  host.plug("/dev/sdb", { type: "block", major: 8, minor: 16 });
  host.link("/dev/disk/by-id/usb-Example_LabBoard_A1-0:0", "../../sdb");
  return { board, node: await startNode(labConfig(open), { host }) };
}

test("a pod finds nothing of the last one's, and a restart loses nothing of its own", async () => {
  const lab = await startLab(), { flash } = lab.board;
  await using node = lab.node;
  const first = await node.admit({ board: 1 });
  assert.deepEqual(first.main?.devices, { "/dev/board": "/dev/sdb" });
  flash.fill(7);
  await first.restart();
  assert.equal(flash[0], 7);

  await first.end();
  const second = await node.admit({ board: 1 });
  await node.until(() => second.main);
  assert.ok(flash.every((byte) => byte === 0));
});

test("a board that has lost its flash is kept from new pods until it has it again", async () => {
  const lab = await startLab(), { flash } = lab.board;
  await using node = lab.node;
  await node.until(() => node.free("board").length === 1);
  lab.board.flash = new Uint8Array(0);
  await node.until(() => node.free("board").length === 0);
  assert.equal(
    (await node.explain("board")).devices[0]?.reason,
    "its flash is missing or too small",
  );
  lab.board.flash = flash;
  await node.until(() => node.free("board").length === 1);
});
