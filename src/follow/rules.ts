// The rules of a device cgroup, as data. A rule allows some access to some devices. cgroup v1
// writes one as "c 188:0 rw", which lets a container read and write the character device 188:0, and
// "m" stands for mknod. The same rules are compiled into a program for cgroup v2.

import type { NodeEntry } from "../core/file_system.ts";

/** The bits of {@linkcode Rule.access}, as the kernel numbers them. */
export const Access = { m: 1, r: 2, w: 4 } as const;

/** One entry of a cgroup's list of allowed devices. A number that is undefined stands for any. */
export interface Rule {
  readonly type: "char" | "block";
  readonly major: number | undefined;
  readonly minor: number | undefined;
  readonly access: number;
}

/**
 * What runc and crun both allow every container, and leave out of its spec. runc 1.2.0 to 1.2.3
 * leave out /dev/net/tun (10:200), so on cgroup v2 a followed container gets that back.
 */
export const DEFAULT_RULES: readonly Rule[] = [
  "c *:* m",
  "b *:* m",
  ...["1:3", "1:5", "1:7", "1:8", "1:9", "5:0", "5:2", "10:200", "136:*"].map((n) => `c ${n} rwm`),
].map((line) => parseRule(line) as Rule);

/** The bits for some letters from "rwm". */
export function accessOf(letters: string): number {
  return Object.entries(Access).reduce((sum, [c, bit]) => sum | (letters.includes(c) ? bit : 0), 0);
}

export function lettersOf(access: number): string {
  return (["r", "w", "m"] as const).filter((letter) => access & Access[letter]).join("");
}

/** Which devices a rule or a device file stands for, as in "c 188:0". */
export function devicesOf({ type, major, minor }: Omit<Rule, "access"> | NodeEntry): string {
  return `${type[0]} ${major ?? "*"}:${minor ?? "*"}`;
}

/** A rule as cgroup v1 writes it. */
export function formatRule(rule: Rule): string {
  return `${devicesOf(rule)} ${lettersOf(rule.access)}`;
}

/** The reverse of {@linkcode formatRule}. It gives undefined for "a *:* rwm", which allows all. */
export function parseRule(line: string): Rule | undefined {
  const [, type, major, minor, letters] = /^([cb]) (\d+|\*):(\d+|\*) ([rwm]*)$/.exec(line) ?? [];
  const number = (text = "*"): number | undefined => text === "*" ? undefined : Number(text);
  return letters === undefined ? undefined : {
    type: type === "c" ? "char" : "block",
    major: number(major),
    minor: number(minor),
    access: accessOf(letters),
  };
}

/** The rules in a fixed order, with those for the same devices joined, as cgroup v1 joins them. */
export function joinRules(rules: readonly Rule[]): Rule[] {
  const joined = new Map<string, Rule>();
  for (const rule of rules) {
    const key = devicesOf(rule);
    joined.set(key, { ...rule, access: rule.access | (joined.get(key)?.access ?? 0) });
  }
  return [...joined.keys()].sort().map((key) => joined.get(key) as Rule)
    .filter(({ access }) => access !== 0);
}

/** The rules, less those that are for the same devices as one of `others`. */
export function withoutDevices(rules: readonly Rule[], others: readonly Rule[]): Rule[] {
  const devices = new Set(others.map(devicesOf));
  return rules.filter((rule) => !devices.has(devicesOf(rule)));
}

/** What to write to a cgroup v1's devices.deny and devices.allow. Wildcards are never changed. */
export function ruleChanges(
  actual: readonly Rule[],
  wanted: readonly Rule[],
): { deny: Rule[]; allow: Rule[] } {
  const without = (rules: readonly Rule[], others: readonly Rule[]): Rule[] => {
    const known = new Map(joinRules(others).map((rule) => [devicesOf(rule), rule.access]));
    return joinRules(
      rules.filter(({ major, minor }) => major !== undefined && minor !== undefined)
        .map((rule) => ({ ...rule, access: rule.access & ~(known.get(devicesOf(rule)) ?? 0) })),
    );
  };
  // A default that this runtime did not give is not nodeplug's to add.
  return { deny: without(actual, wanted), allow: without(wanted, [...actual, ...DEFAULT_RULES]) };
}
