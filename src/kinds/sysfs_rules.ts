// How the selectors of a `sysfs` resource apply to the members of buses and classes, and which of
// those have to be read for them.

import { concat } from "../core/values.ts";
import type { Host } from "../host/host.ts";
import type { Member } from "../host/subsystems.ts";
import { withoutSpaces } from "../model/evidence.ts";
import type { Selector, SysfsKey, SysfsSource } from "../model/spec.ts";
import { type Candidates, meets, type Rules } from "./select.ts";

/** How the key of an attribute begins in a selector. */
const ATTRIBUTE = "attributes/";

type Selectors = readonly Selector<SysfsKey>[];

/** How selectors apply to members. */
export const SYSFS_RULES: Rules<Member, SysfsKey> = {
  bus: "sysfs",
  none: "no device in sysfs matches",
  naming: ["name", "attributes/wwid", "attributes/serial"],
  valuesOf(member, key) {
    if (key === "subsystem" || key === "name" || key === "driver") return member[key] ?? [];
    const text = member.attributes[key.slice(ATTRIBUTE.length)];
    if (text === "") return [];
    // An ID has "_" for the spaces in a wwid, and people copy it from there.
    return text?.includes(" ") ? [text, withoutSpaces(text) ?? ""] : text;
  },
  isNear: (_, passed) => passed.length > 0,
  subject: ({ subsystem, name }) => `${subsystem} ${name}`,
};

/** The globs for the subsystems that some selectors search. */
export function subsystemsOf(selectors: Selectors): string[] {
  return [...new Set(selectors.flatMap(({ subsystem = ["*"] }) => subsystem))];
}

/** The names of the attributes that some selectors go by. */
export function attributesIn(selectors: Selectors): string[] {
  return selectors.flatMap(Object.keys).filter((key) => key.startsWith(ATTRIBUTE))
    .map((key) => key.slice(ATTRIBUTE.length));
}

/** The names of the attributes by which a member is selected. */
export function attributesMatched(selectors: Selectors, member: Member): string[] {
  return attributesIn(selectors.filter((selector) => meets(SYSFS_RULES, [selector], member)));
}

/** Whether a member has, or may have, the attributes that one of the selectors asks for. */
export function hasAttributesOf(selectors: Selectors, member: Member): boolean {
  const onlyAttributes = selectors.map((selector) => (
    { ...selector, subsystem: undefined, name: undefined, driver: undefined }
  ));
  return meets(SYSFS_RULES, onlyAttributes, member) !== false;
}

/**
 * Whether a member has the kernel's name that one of the selectors asks for, if it asks for any.
 */
export function hasNameOf(selectors: Selectors, member: Member): boolean {
  return meets(SYSFS_RULES, selectors.map(({ name }) => ({ name })), member) !== false;
}

/** The members that a resource's selectors search, with all the attributes that it goes by. */
export function candidatesOf(
  host: Host,
  { selectors, exclude = [] }: SysfsSource,
): Candidates<Member> {
  return membersOf(host, subsystemsOf(selectors), attributesIn([...selectors, ...exclude]));
}

/** The members of the subsystems that `globs` name, each with the values of `attributes`. */
export function membersOf(
  host: Host,
  globs: readonly string[],
  attributes: readonly string[],
): Candidates<Member> {
  // Resources that go by the same attributes, in whatever order, share one reading.
  const all = host.subsystems.named(globs, [...new Set(attributes)].sort());
  return {
    devices: (test) => concat(all.map((subsystem) => subsystem.devices(test))),
    unreadable: () => new Map(all.flatMap((subsystem) => [...subsystem.unreadable()])),
  };
}
