// The text of the files in udev's database, /run/udev/data. Each line has a letter, a colon and a
// value:
//
//     S:serial/by-id/usb-FTDI_FT232R_A1B2-if00-port0     a link, relative to /dev
//     I:4711                                             when udev first saw the device
//     E:ID_SERIAL_SHORT=A1B2                             a property
//     G:systemd                                          a tag that it has ever had
//     Q:systemd                                          a tag that it has now
//
// Much of it comes from the device itself, by way of rules that anyone may have written. So a link
// or a tag is taken only if it has a form that is safe to use as a path.

import { normalize } from "../core/paths.ts";
import type { UdevRecord } from "../model/udev.ts";

/** A file that is larger is left out. A real one has about a kilobyte. */
export const MAX_RECORD_BYTES = 64 * 1024;
/**
 * How many links, and how many tags, are taken from one file. Each costs a file in a pod's folder.
 */
const MAX_NAMES = 64;

/** udev 256 and later write a file with this property when they begin on a device. */
const PROCESSING = "E:ID_PROCESSING=1";
/** A name in a path has at most 255 bytes, and ".tmp" is added to it while its file is made. */
const MAX_NAME_BYTES = 250;
const TAG = /^[\w-]{1,100}$/;

/** What a file of the database says. */
export interface Parsed {
  readonly record: UdevRecord;
  /** False while udev is still running the device's rules. */
  readonly isFinished: boolean;
}

/** Reads the text of the file that is called `id`. Lines that it does not know are left out. */
export function parseRecord(id: string, text: string): Parsed {
  const lines = text.split("\n").filter((line) => !line.includes("\0"));
  const valuesOf = (letter: string): string[] =>
    lines.filter((line) => line.startsWith(`${letter}:`) && line !== PROCESSING)
      .map((line) => line.slice(2));
  const namesOf = (letter: string, isSafe: (name: string) => boolean): string[] =>
    [...new Set(valuesOf(letter))].filter(isSafe).slice(0, MAX_NAMES);
  const record = {
    id,
    initialized: valuesOf("I").find((value) => /^\d{1,20}$/.test(value)),
    links: namesOf("S", isPlainPath).map((link) => `/dev/${link}`),
    properties: valuesOf("E").filter((value) => /^[^=]+=/.test(value)),
    tags: namesOf("G", (tag) => TAG.test(tag)),
    currentTags: namesOf("Q", (tag) => TAG.test(tag)),
  };
  return { record, isFinished: !lines.includes(PROCESSING) };
}

/** The text of a record's file. */
export function formatRecord(record: UdevRecord): string {
  const { links, initialized, properties, tags, currentTags } = record;
  return [
    ...links.map((link) => `S:${link.slice("/dev/".length)}`),
    ...initialized === undefined ? [] : [`I:${initialized}`],
    ...properties.map((property) => `E:${property}`),
    ...tags.map((tag) => `G:${tag}`),
    ...currentTags.map((tag) => `Q:${tag}`),
    // Version 1 has the Q lines. Without it, libudev takes every tag for a current one.
    ...currentTags.length > 0 ? ["V:1"] : [],
  ].map((line) => `${line}\n`).join("");
}

/**
 * Whether a relative path goes straight down, a few levels at most, through names that can be
 * shown.
 */
function isPlainPath(path: string): boolean {
  const names = path.split("/");
  const fits = (name: string): boolean => new TextEncoder().encode(name).length <= MAX_NAME_BYTES;
  return path !== "" && normalize(path) === `/${path}` && names.length <= 4 && names.every(fits) &&
    !/\p{Cc}/u.test(path);
}
