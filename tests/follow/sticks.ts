// The hardware and config that the tests of following share.
import { plugUsb } from "../support/fixtures.ts";

export const char = (major, minor) => ({ type: "char", major, minor });

/** Plugs the stick "A" into port 1, or any other into port 2. It returns what unplugs it. */
export const stick = (host, serial, number, ...ttys) =>
  plugUsb(host, serial === "A" ? "1" : "2", { serial, number, ttys });

/** A resource that gives the tty of one stick, with these further keys. */
export const tty = (serial, keys) => `usb: { serial: ${serial} }, nodes: [tty], ${keys}`;
