// Encodes a list of devices as protobuf, mostly by hand. A ListAndWatchResponse is its devices'
// bytes one after another, and a device is its ID followed by its state: its health and its NUMA
// nodes. Going through the protobuf library for each device would take most of a hot-plug's time,
// so only each distinct state does.

import { DeviceSchema } from "../../gen/deviceplugin/v1beta1/api_pb.ts";
import type { IdList } from "../core/ids.ts";
import { byteLength } from "../core/names.ts";
import { encode } from "../core/rpc.ts";

/**
 * The protobuf tag of a length-delimited field 1. That is `devices` in the list, and `ID` in a
 * device.
 */
const FIRST_FIELD = 0x0a;

/** Device IDs that have the same health and NUMA nodes. Each is at most 63 bytes. */
export interface Row {
  readonly ids: IdList;
  readonly healthy: boolean;
  readonly numa: readonly number[];
}

const states = new Map<string, Uint8Array>();
const utf8 = new TextEncoder();

function stateOf({ healthy, numa }: Row): Uint8Array {
  const health = healthy ? "Healthy" : "Unhealthy", key = numa.length > 0 ? health + numa : health;
  let state = states.get(key);
  if (state === undefined) {
    const topology = numa.length > 0 &&
      { topology: { nodes: numa.map((id) => ({ id: BigInt(id) })) } };
    states.set(key, state = encode(DeviceSchema, { health, ...topology }));
  }
  return state;
}

/** The bytes that a row takes in the message. */
export function sizeOf(row: Row): number {
  const state = stateOf(row).length;
  let sum = 0;
  for (const id of row.ids) {
    const size = 2 + byteLength(id) + state;
    sum += 1 + Math.ceil((32 - Math.clz32(size)) / 7) + size;
  }
  return sum;
}

/** Writes rows at the start of `target`. */
export function encodeRows(rows: readonly Row[], target: Uint8Array): void {
  let at = 0;
  for (const row of rows) {
    const state = stateOf(row);
    for (const id of row.ids) {
      const length = byteLength(id);
      let size = 2 + length + state.length;
      target[at++] = FIRST_FIELD;
      for (; size > 0x7f; size >>= 7) target[at++] = size | 0x80; // A varint has seven bits a byte.
      target[at++] = size;
      target[at++] = FIRST_FIELD;
      target[at++] = length;
      utf8.encodeInto(id, target.subarray(at));
      target.set(state, at += length);
      at += state.length;
    }
  }
}
