import { readFileSync, statfsSync } from "node:fs";
import process from "node:process";
import { attempt, messageOf } from "../../core/errors.ts";
import { asPrefix } from "../../core/paths.ts";
import type { Kernel } from "../kernel.ts";
import type { Cgroups } from "./kernel.ts";

/** The bit of each capability that following needs. docs/follow.md says what each is for. */
const CAPABILITIES = { CHOWN: 0, NET_ADMIN: 12, SYS_PTRACE: 19, SYS_ADMIN: 21, MKNOD: 27 } as const;
/** Those whose system calls syscalls.ts knows. */
const ARCHITECTURES = ["x64", "arm64"];
const Magic = { proc: 0x9fa0, cgroup: 0x27e0eb, cgroup2: 0x63677270 } as const;

/**
 * The real kernel. Native code is loaded only if it could be of use.
 *
 * @throws With what is lacking, and how to give it.
 */
export async function openKernel(hostRoot: string): Promise<Kernel> {
  // No privilege would help with these, so they come before the advice to give some.
  if (!ARCHITECTURES.includes(process.arch)) {
    throw new Error(`it needs x86-64 or arm64, and this is ${process.arch}`);
  }
  // Containers' files are held by descriptors that other threads open. Deno 2.9.3 closes each unix
  // socket twice, which can close one of those and let its number stand for some other file.
  if ("Deno" in globalThis) throw new Error("it needs Node or the executable, and this is Deno");

  const root = asPrefix(hostRoot), cgroups = cgroupsUnder(root);
  const status = readFileSync("/proc/self/status", "utf8");
  const effective = BigInt(`0x${/^CapEff:\s*(\w+)/m.exec(status)?.[1] ?? 0}`);
  const lacking = [
    ...Object.entries(CAPABILITIES).filter(([, bit]) => !(effective >> BigInt(bit) & 1n))
      .map(([name]) => `CAP_${name}`),
    ...magicAt(`${root}/proc`) === Magic.proc ? [] : ["the host's /proc"],
    ...cgroups ? [] : ["the host's /sys/fs/cgroup"],
  ];
  if (lacking.length > 0 || !cgroups) {
    throw new Error(
      `nodeplug lacks ${lacking.join(", ")}; set follow: true in the chart's values, or add ` +
        "follow.conf to the unit",
    );
  }
  const { createKernel } = await import("./kernel.ts").catch((cause) => {
    throw new Error(`its system calls cannot be loaded: ${messageOf(cause)}`, { cause });
  });
  return createKernel(root, cgroups);
}

function cgroupsUnder(root: string): Cgroups | undefined {
  const unified = `${root}/sys/fs/cgroup`, devices = `${unified}/devices`;
  if (magicAt(unified) === Magic.cgroup2) return { version: 2, directory: unified };
  return magicAt(devices) === Magic.cgroup ? { version: 1, directory: devices } : undefined;
}

function magicAt(path: string): number | undefined {
  return attempt(() => statfsSync(path).type);
}
