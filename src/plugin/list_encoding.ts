import { DeviceSchema, ListAndWatchResponseSchema } from "../../gen/deviceplugin/v1beta1/api_pb.ts";
import type { Device } from "../core/device.ts";
import { byteLength } from "../core/names.ts";
import { encode } from "../core/rpc.ts";

/** Field 1 with a length before it: `devices` in the list, and `id` in a device. */
const FIRST_FIELD = 0x0a;

/**
 * Encodes a ListAndWatchResponse. Going through the schema for each device would take most of a
 * hot-plug's time. But while every length and NUMA node is below 128, the message is valid text, and
 * one native call turns it into bytes.
 */
export function encodeList(
  devices: readonly Device[],
  isHealthy: (d: Device) => boolean,
): Uint8Array {
  const stateOf = (device: Device) => ({
    health: isHealthy(device) ? "Healthy" : "Unhealthy",
    ...device.numa?.length &&
      { topology: { nodes: device.numa.map((id) => ({ id: BigInt(id) })) } },
  });
  const states = new Map<string | boolean, string>();
  let text = "";
  for (const device of devices) {
    const key = device.numa?.length ? `${isHealthy(device)} ${device.numa}` : isHealthy(device);
    let state = states.get(key);
    if (state === undefined) {
      state = String.fromCharCode(...encode(DeviceSchema, stateOf(device)));
      if (state.length > 62 || byteLength(state) > state.length) {
        const all = devices.map((device) => ({ id: device.id, ...stateOf(device) }));
        return encode(ListAndWatchResponseSchema, { devices: all });
      }
      states.set(key, state);
    }
    const idBytes = byteLength(device.id); // At most 63.
    text += String.fromCharCode(FIRST_FIELD, 2 + idBytes + state.length, FIRST_FIELD, idBytes) +
      device.id + state;
  }
  return new TextEncoder().encode(text);
}
