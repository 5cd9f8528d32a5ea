import { constants, openSync } from "node:fs";
import { codeOf, quote } from "../../core/errors.ts";
import { makerOf, type Program, programFor } from "../program.ts";
import type { Rule } from "../rules.ts";
import { Descriptor } from "./descriptor.ts";
import { bpf } from "./syscalls.ts";

const Command = { load: 5, attach: 8, detach: 9, open: 13, describe: 15, query: 16 } as const;
const PROGRAM_TYPE = 15, ATTACH_TYPE = 6;
const ALLOW_MULTI = 2, REPLACE = 4;
/** The kernel's limit for one cgroup. */
const MAX_PROGRAMS = 64;
/** The start of `bpf_prog_info`, whose last 16 bytes are the name. */
const INFO_BYTES = 80;
/** systemd swaps its own program at any moment. */
const TRIES = 3;

const programs = new WeakMap<readonly Rule[], Program>();

interface Attached {
  readonly id: number;
  readonly name: string;
}

/**
 * Makes one program for `rules` the only one on each of some cgroups that has any. Every attached
 * program must allow an access, so at no step is one allowed that neither the old nor the new allows.
 *
 * @returns Whether the container or systemd may have had other rules.
 */
export function setProgram(directories: readonly string[], rules: readonly Rule[]): boolean {
  const program = programs.get(rules) ?? programFor(rules);
  programs.set(rules, program);
  for (let tries = 1;; tries++) {
    try {
      const levels = directories.map((directory) => ({ directory, old: attachedTo(directory) }))
        .filter(({ old }) => old.length > 0);
      const foreign = levels.flatMap(({ old }) => old).find(({ name }) => !makerOf(name));
      if (foreign) throw new Error(`its cgroup has another's program, ${quote(foreign.name)}`);
      if (levels.length === 0) throw new Error("its cgroup allows every device");
      return levels.map(({ directory, old }) => swap(directory, old, program)).includes(true) ||
        tries > 1;
    } catch (error) {
      if (codeOf(error) !== "ENOENT" || tries === TRIES) throw error;
    }
  }
}

function attachedTo(directory: string): Attached[] {
  using cgroup = openCgroup(directory);
  const ids = new Uint32Array(MAX_PROGRAMS);
  const { attr } = bpf(Command.query, { 0: cgroup.fd, 4: ATTACH_TYPE, 16: ids, 24: ids.length });
  return Array.from(ids.subarray(0, attr.getUint32(24, true)), (id) => {
    using program = openProgram(id);
    const info = new Uint8Array(INFO_BYTES);
    bpf(Command.describe, { 0: program.fd, 4: INFO_BYTES, 8: info });
    return { id, name: new TextDecoder().decode(info.subarray(-16)).replace(/\0.*/s, "") };
  });
}

function swap(directory: string, old: readonly Attached[], { name, code }: Program): boolean {
  const current = old.find((attached) => attached.name === name);
  const rest = old.filter((attached) => attached !== current);
  if (rest.length === 0) return false;
  using cgroup = openCgroup(directory);
  if (current === undefined) {
    const licence = new Uint8Array(1);
    const fields = { 0: PROGRAM_TYPE, 4: code.length / 8, 8: code, 16: licence, 48: name };
    using next = new Descriptor(bpf(Command.load, fields).result);
    using first = openProgram((rest.shift() as Attached).id);
    const flags = ALLOW_MULTI | REPLACE;
    bpf(Command.attach, { 0: cgroup.fd, 4: next.fd, 8: ATTACH_TYPE, 12: flags, 16: first.fd });
  }
  for (const { id } of rest) {
    using program = openProgram(id);
    bpf(Command.detach, { 0: cgroup.fd, 4: program.fd, 8: ATTACH_TYPE });
  }
  // systemd attaches a program each time that it is told the rules, which is no news.
  return current === undefined || rest.some((attached) => makerOf(attached.name) !== "systemd");
}

function openCgroup(directory: string): Descriptor {
  return new Descriptor(openSync(directory, constants.O_RDONLY | constants.O_DIRECTORY));
}

function openProgram(id: number): Descriptor {
  return new Descriptor(bpf(Command.open, { 0: id }).result);
}
