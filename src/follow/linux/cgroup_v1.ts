// On cgroup v1 the allowed devices are a list, which is read from one file and changed through two.

import { readFileSync, writeFileSync } from "node:fs";
import { formatRule, parseRule, type Rule, ruleChanges } from "../rules.ts";

/**
 * Changes the list of each of a container's cgroups that has one. Each is the parent of the next.
 *
 * @param wanted Gives the rules that a cgroup should have, from those that it has.
 * @returns Whether any had other rules.
 */
export function setListedRules(
  directories: readonly string[],
  wanted: (actual: readonly Rule[]) => readonly Rule[],
): boolean {
  const changed = directories.flatMap((directory) => {
    const actual = listOf(directory);
    if (actual === undefined) return [];
    const { deny, allow } = ruleChanges(actual, wanted(actual));
    for (const rule of deny) writeFileSync(`${directory}/devices.deny`, formatRule(rule));
    for (const rule of allow) writeFileSync(`${directory}/devices.allow`, formatRule(rule));
    return deny.length + allow.length > 0;
  });
  if (changed.length === 0) throw new Error("its cgroup allows every device");
  return changed.includes(true);
}

/** A cgroup's list, or undefined if it allows every device. */
function listOf(directory: string): Rule[] | undefined {
  const lines = readFileSync(`${directory}/devices.list`, "utf8").split("\n").filter(Boolean);
  const rules = lines.flatMap((line) => parseRule(line) ?? []);
  return rules.length === lines.length ? rules : undefined;
}
