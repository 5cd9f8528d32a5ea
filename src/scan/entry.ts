// A scan is a list of entries. Each is about a pool, which is some hardware that is alike enough
// for a pod to take any of it, such as two GPUs of one model. An entry has a resource that is
// offered, or one that is commented out with the reason, or none.

import { type Group, groupBy } from "../core/values.ts";
import type { Rule } from "./rule.ts";

/** A value in a config. */
export type Value = string | number | boolean | readonly Value[] | Keys;

/** A mapping in a config. A key that is undefined is not written. */
export interface Keys {
  readonly [key: string]: Value | undefined;
}

/**
 * One piece of hardware, or the part of it that an entry is about. Its text may be the device's.
 */
export interface Part {
  /**
   * "usb", "pci", "mdev" or another bus. A device file with no known hardware behind it has none.
   */
  readonly bus?: string | undefined;
  /** Its port, its PCI address or its name on the bus. */
  readonly address?: string | undefined;
  /** Its vendor's and product's IDs, as "0403:6001". */
  readonly id?: string | undefined;
  readonly serial?: string | undefined;
  readonly label?: string | undefined;
  readonly driver?: string | undefined;
  /** The paths of its device files. */
  readonly nodes: readonly string[];
  /** udev's by-id links to the files of a USB device, if its resource gives a pod those. */
  readonly links?: readonly string[] | undefined;
}

/** What scan says of some like hardware. */
export interface Entry {
  readonly status: "offered" | "commented-out" | "not-recognised";
  /** The resource's name. Hardware that is only listed has neither this nor `config`. */
  readonly name?: string | undefined;
  readonly about: string;
  /** Why it is not offered. */
  readonly reason?: string | undefined;
  readonly hardware: readonly Part[];
  readonly config?: Keys | undefined;
  /** The device files that the config's `with` leads to. */
  readonly shared?: readonly string[];
}

/** The entry for hardware that a rule has matched, with its resource if it can have one. */
export function entryOf(
  { about, risk: reason, unknown, listed }: Rule,
  hardware: readonly Part[],
  resource?: { name: string; config: Keys },
): Entry {
  const status = unknown ? "not-recognised" : reason ?? listed ? "commented-out" : "offered";
  return { status, about, reason: reason ?? listed, hardware, ...resource };
}

/** The entry for hardware that no config could serve as it is now. */
export function unusable(about: string, reason: string, part: Part): Entry {
  return { status: "commented-out", about, reason, hardware: [part] };
}

/** A list as a config best has it: without repeats, and without brackets if it has one item. */
export function oneOrMore(items: readonly string[]): Value {
  const distinct = [...new Set(items)];
  return distinct.length === 1 ? distinct[0] as string : distinct;
}

/** A selector in the form that the daemon matches with, in which every value is a list. */
export function withLists(selector: Keys): Record<string, string[]> {
  const lists = Object.entries(selector).map(([key, globs]) => [key, [globs].flat()]);
  return Object.fromEntries(lists);
}

/** Such as "FT232R (0403:6001)", or whichever of the two is known. */
export function modelName(label: string | undefined, id: string | undefined): string | undefined {
  return label && id ? `${label} (${id})` : label ?? id;
}

/** The pools among some devices: those that one rule has matched, and that have one name. */
export function poolsOf<T extends { rule: Rule; name: string }>(devices: readonly T[]): Group<T>[] {
  return [...groupBy(devices, ({ rule }) => rule).values()]
    .flatMap((alike) => [...groupBy(alike, ({ name }) => name).values()]);
}
