// Compiles a container's device rules for cgroup v2, where the list of allowed devices is a BPF
// program. The kernel runs it at each open or mknod of a device file, and gives it three 32-bit
// words: the access shifted left by 16 with the type below it, the major number, and the minor
// number. It returns 1 to allow the access, and 0 to deny it.

import { digest } from "../core/ids.ts";
import { Access, formatRule, type Rule } from "./rules.ts";

const Op = { load: 0x61, and: 0x57, skipUnless: 0x55, set: 0xb7, exit: 0x95 } as const;
const TYPES = { block: 1, char: 2 } as const;
const ALL_ACCESS = Access.m | Access.r | Access.w;
/** r0 is the verdict, r1 points at the three words, and r2 holds the one being compared. */
const R0 = 0, R2 = 2, R2_FROM_R1 = 2 | 1 << 4;
const DENY = 0, ALLOW = 1;
const Prefix = { list: "np_", denial: "npno_" } as const;

type Instruction = readonly [op: number, registers: number, offset: number, value: number];

/** A device program that has not been loaded. */
export interface Program {
  /** It is made from the rules, so that a cgroup's program can be checked by its name alone. */
  readonly name: string;
  readonly code: Uint8Array;
}

/** The program that allows an access if one rule allows all of it. */
export function programFor(rules: readonly Rule[]): Program {
  const instructions = [...rules.flatMap((rule) => compile(rule, ALLOW)), ...verdict(DENY)];
  return { name: nameFor(Prefix.list, rules), code: assemble(instructions) };
}

/** The program that denies any access to the devices of `rules`, and allows all else. */
export function denialFor(rules: readonly Rule[]): Program {
  const denials = rules.flatMap((rule) => compile({ ...rule, access: ALL_ACCESS }, DENY));
  return { name: nameFor(Prefix.denial, rules), code: assemble([...denials, ...verdict(ALLOW)]) };
}

/**
 * Whether a program of this name is a container's list of allowed devices, from the runtime,
 * systemd or nodeplug. runc, crun, and systemd before 251 give theirs no name.
 */
export function isList(name: string): boolean {
  return name === "" || name === "sd_devices" || name.startsWith(Prefix.list);
}

/** Whether a program of this name came from {@linkcode denialFor}. */
export function isDenial(name: string): boolean {
  return name.startsWith(Prefix.denial);
}

/** The kernel allows a name 15 characters. */
function nameFor(prefix: string, rules: readonly Rule[]): string {
  return prefix + digest(rules.map(formatRule).join(), 15 - prefix.length);
}

function assemble(instructions: readonly Instruction[]): Uint8Array {
  const code = new Uint8Array(instructions.length * 8), view = new DataView(code.buffer);
  for (const [i, [op, registers, offset, value]] of instructions.entries()) {
    code.set([op, registers], i * 8);
    view.setInt16(i * 8 + 2, offset, true);
    view.setInt32(i * 8 + 4, value, true);
  }
  return code;
}

/**
 * The instructions that end the program with `outcome` if the rule matches, and otherwise go on.
 */
function compile({ type, major, minor, access }: Rule, outcome: number): Instruction[] {
  let rest = verdict(outcome);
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

function verdict(outcome: number): Instruction[] {
  return [[Op.set, R0, 0, outcome], [Op.exit, 0, 0, 0]];
}
