// Checks that the daemon has what following needs, and only then loads the privileged code. Those
// privileges make nodeplug root on the node in effect, since the runtime's socket alone can start
// any container. So they are not given by default, and without them a resource with `follow` is
// served as if it had none.
//
// Besides the capabilities, it needs the host's /proc to reach a container's /dev, and the host's
// /sys/fs/cgroup, which only cgroup v1 writes to. With the systemd cgroup driver it needs
// /run/systemd, writable. It needs neither `privileged` nor `hostPID`, and the default seccomp
// profile will do.

import { readFileSync, statfsSync } from "node:fs";
import process from "node:process";
import { attempt, messageOf } from "../../core/errors.ts";
import { asPrefix } from "../../core/paths.ts";
import type { Kernel } from "../kernel.ts";
import type { Cgroups } from "./kernel.ts";

/**
 * The bit of each capability that following needs.
 *
 * - CHOWN and MKNOD make a container's device files.
 * - NET_ADMIN lists a cgroup v2's programs, and sends udev's events.
 * - SYS_PTRACE reaches a container's /dev through /proc/PID/root.
 * - SYS_ADMIN writes a cgroup v1's device list, opens a cgroup v2's programs, and enters a pod's
 *   network namespace for udev's events.
 */
const CAPABILITIES = { CHOWN: 0, NET_ADMIN: 12, SYS_PTRACE: 19, SYS_ADMIN: 21, MKNOD: 27 } as const;
/** The architectures for which nodeplug knows the numbers of the system calls. */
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
