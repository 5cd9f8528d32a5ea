// Makes device IDs and file names from any text. The kubelet's checkpoint and nodeplug's own files
// hold what these functions return, so a change to their results would leave running pods with IDs
// and paths that nothing knows.

import { sha256 } from "@noble/hashes/sha2.js";
import { bytesToHex, utf8ToBytes } from "@noble/hashes/utils.js";
import { MAX_ID_LENGTH } from "./protocol.ts";

/** The first `length` hex digits of the SHA-256 of `text`. */
export function digest(text: string, length: number): string {
  return bytesToHex(sha256(utf8ToBytes(text))).slice(0, length);
}

/**
 * Turns any text into a device ID that different text never shares. Unusual bytes are
 * percent-encoded, and what does not fit in 63 characters is cut and ends in a hash.
 *
 * @param slot For hardware that is listed under several IDs, which of them to make. Slot 1 of "a"
 * is "a#1". Slot 0 is just "a", so that ID stays the same when the number of IDs changes.
 */
export function deviceId(text: string, slot = 0): string {
  const suffix = slot === 0 ? "" : `#${slot}`;
  const room = MAX_ID_LENGTH - suffix.length;
  const plain = text.replace(/[^\w/.:+@=-]/gu, percentEncode);
  return (plain.length <= room ? plain : `${plain.slice(0, room - 17)}~${digest(text, 16)}`) +
    suffix;
}

/**
 * Device IDs in order. An array will do, but another list may compute its IDs as they are read, and
 * so not keep thousands of them in memory.
 */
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
