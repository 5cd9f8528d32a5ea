// The two system calls that following needs and Node.js lacks: bpf() for a cgroup v2's device
// programs, and mknodat() for device files. Both go through libc's syscall(), by way of koffi.

import koffi from "koffi";
import process from "node:process";
import { getSystemErrorName } from "node:util";
import { packDevice } from "../../core/host_node.ts";
import type { Node } from "../kernel.ts";

/** By architecture. Their pointers and `long` are 64 bits, and they are little-endian. */
const NUMBERS: Readonly<Record<string, { bpf: number; mknodat: number }>> = {
  x64: { bpf: 321, mknodat: 259 },
  arm64: { bpf: 280, mknodat: 33 },
};
const FILE_TYPES = { char: 0o020000, block: 0o060000 } as const;
/** Some kernels write past the end of a shorter `bpf_attr`. */
const ATTR_BYTES = 128;

const numbers = NUMBERS[process.arch];
if (!numbers) throw new Error(`nodeplug does not know the system calls of ${process.arch}`);
const { bpf: BPF, mknodat: MKNODAT } = numbers, libc = koffi.load(null);
const callBpf = libc.func("long syscall(long, long command, void *attr, long size)");
const callMknodat = libc.func("long syscall(long, long fd, const char *name, long mode, long dev)");

/** Makes a device file with mode 0 in an open directory. The call is made off the main thread. */
export function mknodat(directory: number, name: string, node: Node): Promise<void> {
  return new Promise((resolve, reject) => {
    // koffi has the thread's errno for as long as this callback runs.
    const done = (error: unknown, result: number): void => {
      if (error || result < 0) reject(error ?? lastError("mknodat"));
      else resolve();
    };
    callMknodat.async(MKNODAT, directory, name, FILE_TYPES[node.type], packDevice(node), done);
  });
}

/**
 * Calls bpf(), and returns its result with the `bpf_attr` as the kernel left it.
 *
 * @param fields By offset: a 32-bit number, a name, or memory to point at.
 */
export function bpf(
  command: number,
  fields: Readonly<Record<number, number | string | ArrayBufferView>>,
): { result: number; attr: DataView; fields: object } {
  const bytes = new Uint8Array(ATTR_BYTES), attr = new DataView(bytes.buffer);
  for (const [key, value] of Object.entries(fields)) {
    const offset = Number(key);
    if (typeof value === "number") attr.setUint32(offset, value, true);
    else if (typeof value === "string") bytes.set(new TextEncoder().encode(value), offset);
    else attr.setBigUint64(offset, koffi.address(value), true);
  }
  const result: number = callBpf(BPF, command, bytes, ATTR_BYTES);
  if (result < 0) throw lastError("bpf");
  // The call is given only the addresses of the buffers in `fields`. Returning `fields` keeps them
  // from being garbage-collected before the call has ended.
  return { result, attr, fields };
}

/** The error of the last call that this thread made through koffi. */
export function lastError(call: string): Error {
  const code = getSystemErrorName(-koffi.errno());
  return Object.assign(new Error(`${code} from ${call}`), { code });
}
