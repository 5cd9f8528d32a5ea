// Builds the datagram that udevd sends to libudev's listeners for one event. It has a header of 40
// bytes, and then the device's properties, each as "NAME=value" and a NUL.
//
// | Offset | Holds                                                  | Byte order |
// |--------|--------------------------------------------------------|------------|
// | 0      | "libudev" and a NUL                                    |            |
// | 8      | A magic number                                         | Big        |
// | 12     | The header's size, then the properties' offset, length | The host's |
// | 24     | The hashes of the subsystem and of the device type     | Big        |
// | 32     | A Bloom filter of the tags                             | Big        |
//
// A listener has the kernel drop the messages whose hashes or tags it has not asked for. So those
// must be just what udevd would have sent, or a program that filters hears nothing.

import type { Uevent } from "./events.ts";

const MAGIC = 0xfeedcafe;
const HEADER_BYTES = 40;
/** libudev before systemd 253 drops a message that is longer. */
const MAX_MESSAGE_BYTES = 8192;

const encoder = new TextEncoder();

/**
 * The message for an event. Properties of udev's rules are left out if there is no room for them.
 *
 * @param sequence Its number, which libudev needs to be above 0.
 */
export function udevMessage(event: Uevent, sequence: number): Uint8Array {
  const message = new Uint8Array(MAX_MESSAGE_BYTES);
  const properties = propertiesOf(event, sequence);
  let length = HEADER_BYTES;
  for (const [name, value] of properties) {
    const bytes = encoder.encode(`${name}=${value}\0`);
    if (length + bytes.length >= MAX_MESSAGE_BYTES) continue;
    message.set(bytes, length);
    length += bytes.length;
  }

  const { subsystem, record } = event.device;
  const type = properties.get("DEVTYPE");
  const header = new DataView(message.buffer);
  message.set(encoder.encode("libudev"));
  header.setUint32(8, MAGIC);
  // Both architectures that can follow are little-endian.
  header.setUint32(12, HEADER_BYTES, true);
  header.setUint32(16, HEADER_BYTES, true);
  header.setUint32(20, length - HEADER_BYTES, true);
  header.setUint32(24, murmurHash2(subsystem));
  header.setUint32(28, type === undefined ? 0 : murmurHash2(type));
  header.setBigUint64(32, bloomFilter(record?.tags ?? []));
  return message.slice(0, length);
}

/** What says which device it is comes first, and no property of a rule can replace it. */
function propertiesOf({ action, device }: Uevent, sequence: number): Map<string, string> {
  const { node, directory, subsystem, uevent, record } = device;
  const { initialized, links = [], tags = [], currentTags = [], properties = [] } = record ?? {};
  const lines = [
    `ACTION=${action}`,
    `DEVPATH=${directory.slice("/sys".length)}`,
    `SUBSYSTEM=${subsystem}`,
    `DEVNAME=${node.path}`,
    `SEQNUM=${sequence}`,
    ...uevent,
    ...initialized === undefined ? [] : [`USEC_INITIALIZED=${initialized}`],
    ...links.length > 0 ? [`DEVLINKS=${links.join(" ")}`] : [],
    ...tags.length > 0 ? [`TAGS=:${tags.join(":")}:`] : [],
    ...currentTags.length > 0
      ? [`CURRENT_TAGS=:${currentTags.join(":")}:`, "UDEV_DATABASE_VERSION=1"]
      : [],
    ...properties,
  ];
  const byName = new Map<string, string>();
  for (const line of lines) {
    const [, name, value = ""] = /^([^=\0]+)=([^\0]*)$/.exec(line) ?? [];
    if (name !== undefined && !byName.has(name)) byName.set(name, value);
  }
  return byName;
}

/** Each tag sets four of the 64 bits, which the lowest 24 bits of its hash pick. */
function bloomFilter(tags: readonly string[]): bigint {
  let filter = 0n;
  for (const hash of tags.map(murmurHash2)) {
    for (const shift of [0, 6, 12, 18]) filter |= 1n << BigInt(hash >>> shift & 63);
  }
  return filter;
}

/** The 32-bit MurmurHash2 of a text, with the seed 0. */
function murmurHash2(text: string): number {
  const MULTIPLIER = 0x5bd1e995;
  const mix = (value: number, shift: number): number => value ^ value >>> shift;
  const bytes = encoder.encode(text);
  const view = new DataView(bytes.buffer);
  const whole = bytes.length - bytes.length % 4;
  let hash = bytes.length;
  for (let at = 0; at < whole; at += 4) {
    const word = Math.imul(mix(Math.imul(view.getUint32(at, true), MULTIPLIER), 24), MULTIPLIER);
    hash = Math.imul(hash, MULTIPLIER) ^ word;
  }
  if (whole < bytes.length) {
    const rest = bytes.subarray(whole).reduce((word, byte, i) => word | byte << 8 * i, 0);
    hash = Math.imul(hash ^ rest, MULTIPLIER);
  }
  return mix(Math.imul(mix(hash, 13), MULTIPLIER), 15) >>> 0;
}
