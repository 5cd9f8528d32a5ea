import { digest } from "../core/ids.ts";
import { Access, formatRule, type Rule } from "./rules.ts";

// On cgroup v2 the list of allowed devices is a BPF program. It is given three 32-bit words: the
// access shifted left by 16 with the type below it, the major number and the minor number.

const Op = { load: 0x61, and: 0x57, skipUnless: 0x55, set: 0xb7, exit: 0x95 } as const;
const TYPES = { block: 1, char: 2 } as const;
const ALL_ACCESS = Access.m | Access.r | Access.w;
/** r0 is the verdict, r1 points at the three words, and r2 holds the one being compared. */
const R0 = 0, R2 = 2, R2_FROM_R1 = 2 | 1 << 4;
const NAME_PREFIX = "np_";

type Instruction = readonly [op: number, registers: number, offset: number, value: number];

/** A device program that has not been loaded. */
export interface Program {
  /** It is made from the rules, so that a cgroup's program can be checked by its name alone. */
  readonly name: string;
  readonly code: Uint8Array;
}

/** The program that allows an access if one rule allows all of it. */
export function programFor(rules: readonly Rule[]): Program {
  const instructions = [...rules.flatMap(compile), ...verdict(0)];
  const code = new Uint8Array(instructions.length * 8), view = new DataView(code.buffer);
  for (const [i, [op, registers, offset, value]] of instructions.entries()) {
    code.set([op, registers], i * 8);
    view.setInt16(i * 8 + 2, offset, true);
    view.setInt32(i * 8 + 4, value, true);
  }
  return { name: NAME_PREFIX + digest(rules.map(formatRule).join(), 12), code };
}

/** Whose program has this name. runc and crun give theirs none. */
export function makerOf(name: string): "runtime" | "systemd" | "nodeplug" | undefined {
  if (name === "") return "runtime";
  if (name === "sd_devices") return "systemd";
  return name.startsWith(NAME_PREFIX) ? "nodeplug" : undefined;
}

function compile({ type, major, minor, access }: Rule): Instruction[] {
  let rest = verdict(1);
  const demand = (reading: Instruction[], value: number): void => {
    rest = [...reading, [Op.skipUnless, R2, rest.length, value], ...rest];
  };
  const word = (index: number): Instruction => [Op.load, R2_FROM_R1, index * 4, 0];
  if (minor !== undefined) demand([word(2)], minor);
  if (major !== undefined) demand([word(1)], major);
  // Only the type is left after this mask, unless the access has a bit that the rule lacks.
  demand([word(0), [Op.and, R2, 0, (ALL_ACCESS & ~access) << 16 | 0xffff]], TYPES[type]);
  return rest;
}

function verdict(allowed: 0 | 1): Instruction[] {
  return [[Op.set, R0, 0, allowed], [Op.exit, 0, 0, 0]];
}
