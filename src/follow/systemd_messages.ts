// Builds the D-Bus message that tells systemd a container's device rules, and reads whether it
// failed. With the systemd cgroup driver, systemd has its own copy of the rules, in the scope's
// DeviceAllow, and applies that at each daemon-reload. Once it has the new rules they outlast a
// reload, even while nodeplug is down. This one call needs little of D-Bus, so no library is
// loaded.

import { lettersOf, type Rule } from "./rules.ts";

const Type = { call: 1, answer: 2, error: 3 } as const;
const FIXED_HEADER = 16;

/** A unit's property whose value is a list of pairs of strings. An empty list resets it. */
export type Property = readonly [name: string, pairs: readonly (readonly [string, string])[]];

/** What makes systemd's own list of a unit's devices be `rules`. */
export function deviceAllow(rules: readonly Rule[]): Property[] {
  const pairs = rules.flatMap(({ type, major, minor, access }): [string, string][] => {
    if (minor === undefined) return [[`${type}-${major ?? "*"}`, lettersOf(access)]];
    // systemd has no word for one minor of every major.
    return major === undefined ? [] : [[`/dev/${type}/${major}:${minor}`, lettersOf(access)]];
  });
  return [["DeviceAllow", []], ["DeviceAllow", pairs]];
}

/** A call of SetUnitProperties that lasts until the next boot. */
export function setUnitProperties(unit: string, properties: readonly Property[]): Uint8Array {
  const body = new Writer();
  body.string(unit);
  body.number(1);
  body.structs(properties, ([name, pairs]) => {
    body.string(name);
    body.signature("a(ss)");
    body.structs(pairs, (pair) => pair.forEach((text) => body.string(text)));
  });

  const header = new Writer();
  header.bytes.push("l".charCodeAt(0), Type.call, 0, 1);
  header.number(body.bytes.length);
  header.number(1);
  const fields = [
    [1, "o", "/org/freedesktop/systemd1"],
    [2, "s", "org.freedesktop.systemd1.Manager"],
    [3, "s", "SetUnitProperties"],
    [8, "g", "sba(sv)"],
  ] as const;
  header.structs(fields, ([code, type, value]) => {
    header.bytes.push(code);
    header.signature(type);
    if (type === "g") header.signature(value);
    else header.string(value);
  });
  header.align(8);
  return new Uint8Array([...header.bytes, ...body.bytes]);
}

/**
 * The first reply in a stream of messages. Signals are skipped. If no reply has all come, it gives
 * the bytes of the message that has not.
 */
export function replyIn(bytes: Uint8Array): { error: string | undefined } | { unread: Uint8Array } {
  const view = new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
  let at = 0;
  while (at + FIXED_HEADER <= bytes.length) {
    const body = at + FIXED_HEADER + Math.ceil(view.getUint32(at + 12, true) / 8) * 8;
    const end = body + view.getUint32(at + 4, true), type = bytes[at + 1];
    if (end > bytes.length) break;
    if (type === Type.answer) return { error: undefined };
    if (type === Type.error) {
      return { error: new TextDecoder().decode(bytes.subarray(body + 4, end - 1)) };
    }
    at = end;
  }
  return { unread: bytes.subarray(at) };
}

class Writer {
  readonly bytes: number[] = [];

  align(size: number): void {
    while (this.bytes.length % size !== 0) this.bytes.push(0);
  }

  number(value: number): void {
    this.align(4);
    this.bytes.push(...littleEndian(value));
  }

  string(text: string): void {
    const encoded = new TextEncoder().encode(text);
    this.number(encoded.length);
    this.bytes.push(...encoded, 0);
  }

  signature(text: string): void {
    this.bytes.push(text.length, ...new TextEncoder().encode(text), 0);
  }

  /** An array of structs. Its length leaves out the padding before the first. */
  structs<T>(items: readonly T[], write: (item: T) => void): void {
    this.number(0);
    const lengthAt = this.bytes.length - 4;
    this.align(8);
    const start = this.bytes.length;
    for (const item of items) {
      this.align(8);
      write(item);
    }
    this.bytes.splice(lengthAt, 4, ...littleEndian(this.bytes.length - start));
  }
}

function littleEndian(value: number): number[] {
  return [0, 8, 16, 24].map((shift) => value >>> shift & 0xff);
}
