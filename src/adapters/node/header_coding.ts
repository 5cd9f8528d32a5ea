import hpack from "hpack.js";
import { Buffer } from "node:buffer";
import process from "node:process";

/** A header. Each character of its strings stands for one byte. */
export interface Field {
  readonly name: string;
  readonly value: string;
}

/** HTTP/2's default size for the dynamic table, which Node's server does not raise. */
const TABLE_BYTES = 4096;

/**
 * Makes the HPACK decoder for one connection. It must be given every header block in order, since
 * each can refer to the ones before it. It throws on a malformed block, and is then of no more use.
 */
export function createDecoder(): (block: Buffer) => Field[] {
  const decompressor = hpack.decompressor.create({ table: { maxSize: TABLE_BYTES } });
  return (block) => {
    decompressor.write(block);
    quietly(() => decompressor.execute());
    const fields: Field[] = [];
    for (let field; (field = decompressor.read());) fields.push(field);
    return fields;
  };
}

/** Encodes each field as a literal that stays out of the dynamic table, so it needs no state. */
export function encode(fields: readonly Field[]): Buffer {
  const encoder = hpack.encoder.create();
  quietly(() => {
    for (const { name, value } of fields) {
      encoder.encodeBits(0, 8);
      for (const text of [name, value]) encoder.encodeStr(Buffer.from(text, "latin1"), false);
    }
  });
  return Buffer.concat(encoder.render());
}

/** hpack.js calls `new Buffer()`, which prints a warning once it is bundled out of node_modules. */
function quietly(work: () => void): void {
  const before: unknown = Reflect.get(process, "noDeprecation");
  Reflect.set(process, "noDeprecation", true); // It is read-only under --no-deprecation.
  try {
    work();
  } finally {
    Reflect.set(process, "noDeprecation", before);
  }
}
