import { readFileSync, writeFileSync } from "node:fs";
import { formatRule, parseRule, type Rule, ruleChanges } from "../rules.ts";

/**
 * Sets the rules of those of some cgroups that have a list. Each is the parent of the next.
 *
 * @returns Whether any had other rules.
 */
export function setListedRules(directories: readonly string[], rules: readonly Rule[]): boolean {
  const changed = directories.flatMap((directory) => {
    const lines = readFileSync(`${directory}/devices.list`, "utf8").split("\n").filter(Boolean);
    const actual = lines.flatMap((line) => parseRule(line) ?? []);
    if (actual.length < lines.length) return [];
    const { deny, allow } = ruleChanges(actual, rules);
    for (const rule of deny) writeFileSync(`${directory}/devices.deny`, formatRule(rule));
    for (const rule of allow) writeFileSync(`${directory}/devices.allow`, formatRule(rule));
    return deny.length + allow.length > 0;
  });
  if (changed.length === 0) throw new Error("its cgroup allows every device");
  return changed.includes(true);
}
