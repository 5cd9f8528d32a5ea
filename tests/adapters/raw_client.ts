// An HTTP/2 client made by hand, since Node's own refuses to send what these tests need.
import hpack from "hpack.js";
import { Buffer } from "node:buffer";
import { once } from "node:events";
import { connect } from "node:net";
import { Changes } from "../../src/core/changes.ts";
import { patience } from "../support/serving.ts";

export const DATA = 0, HEADERS = 1, RST_STREAM = 3, SETTINGS = 4, PING = 6, CONTINUATION = 9;
export const END_STREAM = 1, END_HEADERS = 4, PADDED = 8, PRIORITY = 0x20;

export const join = (...parts) => Buffer.concat(parts.map((part) => Buffer.from(part)));

export function frame(type, flags, stream, ...parts) {
  const payload = join(...parts), head = Buffer.from([0, 0, 0, type, flags, 0, 0, 0, 0]);
  head.writeUIntBE(payload.length, 0, 3);
  head.writeUInt32BE(stream, 5);
  return join(head, payload);
}

export const OPENING = join("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", frame(SETTINGS, 0, 0));

/** The DATA frame of a call's one message. */
export function message(stream, bytes, flags = END_STREAM) {
  const head = Buffer.alloc(5);
  head.writeUInt32BE(Buffer.from(bytes).length, 1);
  return frame(DATA, flags, stream, head, bytes);
}

/** The headers of a gRPC call. An authority that is undefined is left out. */
export const request = (method, authority, more = {}) => ({
  ":method": "POST",
  ":scheme": "http",
  ":path": method,
  ...authority === undefined ? {} : { ":authority": authority },
  "content-type": "application/grpc",
  te: "trailers",
  ...more,
});

/** Encodes one connection's headers, with Huffman coding and the dynamic table. */
export function createEncoder() {
  const compressor = hpack.compressor.create({ table: { maxSize: 4096 } });
  return (headers) => {
    compressor.write(Object.entries(headers).map(([name, value]) => ({ name, value })));
    return compressor.read();
  };
}

export async function rawClient(path) {
  const socket = connect(path), changes = new Changes(), frames = [];
  let unread = Buffer.alloc(0), closed = false;
  socket.on("error", () => {});
  socket.on("close", () => (closed = true, changes.notify()));
  socket.on("data", (chunk) => {
    unread = join(unread, chunk);
    for (let end; unread.length >= 9 && unread.length >= (end = 9 + unread.readUIntBE(0, 3));) {
      const [type, flags] = unread.subarray(3), stream = unread.readUInt32BE(5);
      frames.push({ type, flags, stream, payload: unread.subarray(9, end) });
      unread = unread.subarray(end);
    }
    changes.notify();
  });
  await once(socket, "connect");
  return {
    [Symbol.dispose]: () => socket.destroy(),
    hangUp: () => socket.destroy(),
    send: (...parts) => new Promise((resolve) => socket.write(join(...parts), resolve)),
    encode: createEncoder(),
    closed: () => changes.until(() => closed, patience()),
    /** Resolves to a call's answer as text, or to how the call ended without one. */
    async answer(stream) {
      const find = (wanted) => frames.find((frame) => frame.stream === stream && wanted(frame));
      const ended = () => find(({ type, flags }) => type === HEADERS && flags & END_STREAM);
      const reset = () => find(({ type }) => type === RST_STREAM);
      await changes.until(() => ended() || reset() || closed, patience());
      const data = find(({ type }) => type === DATA);
      return data?.payload.subarray(5).toString() ??
        (ended() ? "(refused)" : reset() ? "(reset)" : "(closed)");
    },
  };
}
