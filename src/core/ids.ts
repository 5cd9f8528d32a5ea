import { sha256 } from "@noble/hashes/sha2.js";
import { bytesToHex, utf8ToBytes } from "@noble/hashes/utils.js";
import { MAX_ID_LENGTH } from "./protocol.ts";

// The kubelet's checkpoint and the files that nodeplug keeps hold what these functions return. A
// change to their results strands running pods.

/** The first `length` hex digits of the SHA-256 of `text`. */
export function digest(text: string, length: number): string {
  return bytesToHex(sha256(utf8ToBytes(text))).slice(0, length);
}

/**
 * Turns any text into a device ID that different text never shares. Unusual bytes are
 * percent-encoded, and what does not fit in 63 characters is cut and ends in a hash.
 *
 * @param slot Which share of the hardware. Slot 0 has no suffix, so it outlives a change of count.
 */
export function deviceId(text: string, slot = 0): string {
  const suffix = slot === 0 ? "" : `#${slot}`;
  const room = MAX_ID_LENGTH - suffix.length;
  const plain = text.replace(/[^\w/.:+@=-]/gu, percentEncode);
  return (plain.length <= room ? plain : `${plain.slice(0, room - 17)}~${digest(text, 16)}`) +
    suffix;
}

/** Device IDs in order. An array is one, but a list need not keep its IDs in memory. */
export interface IdList extends Iterable<string> {
  readonly length: number;
}

function percentEncode(character: string): string {
  return bytesToHex(utf8ToBytes(character)).toUpperCase().replace(/../g, "%$&");
}

/** A readable name for `text` that is safe as a file name or CDI name, and that no other shares. */
export function safeName(text: string): string {
  const words = text.replace(/[^A-Za-z0-9]+/g, "-").slice(0, 40).replace(/^-|-$/g, "");
  return `${words || "x"}-${digest(text, 12)}`;
}
