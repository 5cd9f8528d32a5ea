// The bpf() calls that list, attach and detach a cgroup's device programs. The keys of the object
// that each call is given are offsets in the kernel's `bpf_attr`.

import { closeSync, constants, openSync } from "node:fs";
import { codeOf } from "../../core/errors.ts";
import type { Attached, Attachments } from "../attachments.ts";
import type { Program } from "../program.ts";
import { bpf } from "./syscalls.ts";

const Command = { load: 5, attach: 8, detach: 9, open: 13, describe: 15, query: 16 } as const;
const PROGRAM_TYPE = 15, ATTACH_TYPE = 6;
const ALLOW_MULTI = 2, REPLACE = 4;
/** The kernel's limit for one cgroup. */
const MAX_PROGRAMS = 64;
/** The start of `bpf_prog_info`, whose last 16 bytes are the name. */
const INFO_BYTES = 80;

/** A descriptor that is closed at the end of a `using` block. */
interface Descriptor extends Disposable {
  readonly fd: number;
}

/** The device programs of the cgroup at `directory`. */
export function attachmentsOf(directory: string): Attachments {
  return {
    list() {
      using cgroup = openCgroup(directory);
      const ids = new Uint32Array(MAX_PROGRAMS);
      const query = { 0: cgroup.fd, 4: ATTACH_TYPE, 16: ids, 24: ids.length };
      const count = bpf(Command.query, query).attr.getUint32(24, true);
      return Array.from(ids.subarray(0, count), describe);
    },
    attach(program, replaced) {
      using cgroup = openCgroup(directory);
      using next = load(program);
      using old = replaced && openProgram(replaced.id);
      const flags = old ? ALLOW_MULTI | REPLACE : ALLOW_MULTI;
      bpf(Command.attach, {
        0: cgroup.fd,
        4: next.fd,
        8: ATTACH_TYPE,
        12: flags,
        16: old?.fd ?? 0,
      });
    },
    detach({ id }) {
      using cgroup = openCgroup(directory);
      using program = openProgram(id);
      bpf(Command.detach, { 0: cgroup.fd, 4: program.fd, 8: ATTACH_TYPE });
    },
  };
}

function describe(id: number): Attached {
  using program = openProgram(id);
  const info = new Uint8Array(INFO_BYTES);
  bpf(Command.describe, { 0: program.fd, 4: INFO_BYTES, 8: info });
  return { id, name: new TextDecoder().decode(info.subarray(-16)).replace(/\0.*/s, "") };
}

function load({ name, code }: Program): Descriptor {
  const licence = new Uint8Array(1);
  const fields = { 0: PROGRAM_TYPE, 4: code.length / 8, 8: code, 16: licence, 48: name };
  try {
    return descriptor(bpf(Command.load, fields).result);
  } catch (cause) {
    if (codeOf(cause) !== "EPERM") throw cause;
    // Before Linux 5.11 a program counts as locked memory, and a pod cannot raise its own limit on
    // that. The fix is LimitMEMLOCK=infinity in the container runtime's unit.
    const advice = "before Linux 5.11, nodeplug needs a higher limit on locked memory";
    throw new Error(`its device program cannot be loaded: EPERM; ${advice}`, { cause });
  }
}

function openCgroup(directory: string): Descriptor {
  return descriptor(openSync(directory, constants.O_RDONLY | constants.O_DIRECTORY));
}

function openProgram(id: number): Descriptor {
  return descriptor(bpf(Command.open, { 0: id }).result);
}

function descriptor(fd: number): Descriptor {
  return { fd, [Symbol.dispose]: () => closeSync(fd) };
}
