import { Buffer } from "node:buffer";
import { createDecoder, encode } from "./header_coding.ts";

// The framing is that of RFC 9113, sections 3.4, 4.1, 6.2 and 6.10.
const PREFACE_BYTES = 24;
const FRAME_HEAD_BYTES = 9;
const PRIORITY_BYTES = 5;
const HEADERS = 0x1, CONTINUATION = 0x9;
const END_STREAM = 0x1, END_HEADERS = 0x4, PADDED = 0x8, PRIORITY = 0x20;

/** HTTP/2's default limit on a frame's payload, which Node's server does not raise. */
const MAX_PAYLOAD_BYTES = 16_384;
/** The limit on one call's headers, both as sent and once decoded. It is Node's own too. */
const MAX_HEADER_BYTES = 65_535;
/** What HTTP/2 counts for each field besides its text. */
const FIELD_OVERHEAD_BYTES = 32;

/** A header block whose last frame has not come yet. */
interface OpenBlock {
  readonly stream: number;
  readonly endStream: number;
  readonly fragments: Buffer[];
  bytes: number;
}

/**
 * Rewrites what an HTTP/2 client sends, so that every request has one given `:authority`. Frames
 * other than headers pass unchanged, and the server judges them. It holds back at most one frame
 * and one header block.
 */
export class AuthorityRewriter {
  readonly #authority: string;
  readonly #decode = createDecoder();
  #prefaceLeft = PREFACE_BYTES;
  #unread: Buffer = Buffer.alloc(0);
  #block: OpenBlock | undefined;

  constructor(authority: string) {
    this.#authority = authority;
  }

  /** Takes the client's next bytes, cut anywhere. */
  write(chunk: Buffer): void {
    this.#unread = this.#unread.length === 0 ? chunk : Buffer.concat([this.#unread, chunk]);
  }

  /**
   * Gives the next bytes for the server, or undefined if more must be written first. A few bytes of
   * headers can stand for many, so they are decoded only as the server reads.
   *
   * @throws If the client breaks the protocol or a limit. The connection cannot go on after that.
   */
  read(): Buffer | undefined {
    if (this.#prefaceLeft > 0 && this.#unread.length > 0) {
      const part = this.#take(this.#prefaceLeft);
      this.#prefaceLeft -= part.length;
      return part;
    }
    while (this.#unread.length >= FRAME_HEAD_BYTES) {
      const length = this.#unread.readUIntBE(0, 3);
      if (length > MAX_PAYLOAD_BYTES) throw new RangeError("A frame is too long");
      if (this.#unread.length < FRAME_HEAD_BYTES + length) break;
      const output = this.#rewrite(this.#take(FRAME_HEAD_BYTES + length));
      if (output !== undefined) return output;
    }
    return undefined;
  }

  #take(length: number): Buffer {
    const taken = this.#unread.subarray(0, length);
    this.#unread = this.#unread.subarray(length);
    return taken;
  }

  #rewrite(frame: Buffer): Buffer | undefined {
    const type = frame.readUInt8(3), flags = frame.readUInt8(4);
    const stream = frame.readUInt32BE(5) & 0x7fff_ffff;
    let fragment = frame.subarray(FRAME_HEAD_BYTES);
    if (this.#block === undefined) {
      if (type !== HEADERS) return frame;
      this.#block = { stream, endStream: flags & END_STREAM, fragments: [], bytes: 0 };
      fragment = fragmentOf(fragment, flags);
    } else if (type !== CONTINUATION || stream !== this.#block.stream) {
      throw new SyntaxError("A header block is interrupted");
    }

    const block = this.#block;
    // Whole frames are counted, or empty ones could go on for ever.
    block.bytes += frame.length;
    if (block.bytes > MAX_HEADER_BYTES) throw new RangeError("A header block is too long");
    // The copy lets go of the chunk that the fragment came in.
    block.fragments.push(Buffer.from(fragment));
    if (!(flags & END_HEADERS)) return undefined;
    this.#block = undefined;
    return framesOf(this.#replaceAuthority(Buffer.concat(block.fragments)), block);
  }

  #replaceAuthority(encoded: Buffer): Buffer {
    const fields = this.#decode(encoded);
    const bytes = fields.reduce(
      (sum, { name, value }) => sum + name.length + value.length + FIELD_OVERHEAD_BYTES,
      0,
    );
    if (bytes > MAX_HEADER_BYTES) throw new RangeError("The decoded headers are too long");
    // Node holds `host` to the same rules as `:authority`.
    const kept = fields.filter(({ name }) => name !== ":authority" && name !== "host");
    // Trailers have no method, and may have no authority.
    const isRequest = kept.some(({ name }) => name === ":method");
    return encode(isRequest ? [{ name: ":authority", value: this.#authority }, ...kept] : kept);
  }
}

/** The payload of a HEADERS frame without its padding, or its priority, which is only advice. */
function fragmentOf(payload: Buffer, flags: number): Buffer {
  const start = (flags & PADDED ? 1 : 0) + (flags & PRIORITY ? PRIORITY_BYTES : 0);
  const end = payload.length - (flags & PADDED ? payload[0] ?? 0 : 0);
  if (end < start) throw new SyntaxError("A HEADERS frame is too short for its flags");
  return payload.subarray(start, end);
}

/** A HEADERS frame, and as many CONTINUATION frames as `encoded` needs. */
function framesOf(encoded: Buffer, { stream, endStream }: OpenBlock): Buffer {
  const parts: Buffer[] = [];
  for (let at = 0; at === 0 || at < encoded.length; at += MAX_PAYLOAD_BYTES) {
    const payload = encoded.subarray(at, at + MAX_PAYLOAD_BYTES);
    const isFirst = at === 0, isLast = at + payload.length === encoded.length;
    const head = Buffer.alloc(FRAME_HEAD_BYTES);
    head.writeUIntBE(payload.length, 0, 3);
    head.writeUInt8(isFirst ? HEADERS : CONTINUATION, 3);
    head.writeUInt8((isFirst ? endStream : 0) | (isLast ? END_HEADERS : 0), 4);
    head.writeUInt32BE(stream, 5);
    parts.push(head, payload);
  }
  return Buffer.concat(parts);
}
