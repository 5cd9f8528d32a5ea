// Finds a container's /dev, and makes sure that it is the container's own tmpfs.
//
// The container decides what its root and its /dev are. Either may be a FUSE mount that never
// answers, or a directory of another container. So until a file is known to be on the right mount,
// only /proc is asked about it: even a stat() would go to the file system.

import { createReadStream } from "node:fs";
import { readFile, readlink, stat } from "node:fs/promises";
import { codeOf } from "../../core/errors.ts";
import type { Target } from "../kernel.ts";
import { Handle } from "./handle.ts";

/**
 * A container can make its mountinfo hundreds of megabytes. Its root and /dev are among the first
 * lines.
 */
const MOUNTINFO_BYTES = 256 * 1024;

/** One line of mountinfo. */
interface Mount {
  /** Where it is mounted, as the container sees it. */
  readonly point: string | undefined;
  readonly type: string | undefined;
}

/**
 * Takes hold of a container's /dev. `hostRoot` has no slash at its end.
 *
 * @throws With the reason, if that is not the container's own.
 */
export async function openDev(target: Target, hostRoot: string): Promise<Handle> {
  await using proc = await openProcess(target, hostRoot);

  // A root in another container is not among the process's mounts. One that is below the
  // container's true root, as after a chroot into a volume, has a longer path than "/" when it is
  // seen from here.
  await using root = await openRoot(proc);
  if (await mountOf(root, proc) === undefined || await readlink(root.path) !== "/") {
    throw new Error("its first process has changed its root");
  }

  await using dev = await root.child("dev");
  const mount = await mountOf(dev, proc);
  const isOwn = mount?.point === "/dev" && mount.type === "tmpfs" &&
    (await stat(dev.path)).dev !== (await stat(`${hostRoot}/dev`)).dev;
  if (!isOwn) throw new Error("its /dev is not its own");
  return dev.keep();
}

/**
 * Takes hold of a container's first process. The handle stands for it even if its number is reused.
 */
export async function openProcess({ id, pid }: Target, hostRoot: string): Promise<Handle> {
  await using proc = await Handle.open(`${hostRoot}/proc/${pid}`);
  if (!(await readFile(proc.at("cgroup"), "utf8")).includes(id)) {
    throw new Error("its first process is not on this host");
  }
  return proc.keep();
}

async function openRoot(proc: Handle): Promise<Handle> {
  try {
    return await Handle.open(proc.at("root"));
  } catch (cause) {
    if (codeOf(cause) !== "EACCES") throw cause;
    // containerd's default AppArmor profile lets a pod look only into containers that have the same
    // profile. A holder with another, or with none, gets its rules but no device files.
    const advice = "if the node has AppArmor, give nodeplug's pod the profile Unconfined";
    throw new Error(`nodeplug may not look into it; ${advice}`, { cause });
  }
}

/**
 * The mount that a file is on, if it is one of the process's. The hold keeps its ID from being
 * reused.
 */
async function mountOf(file: Handle, proc: Handle): Promise<Mount | undefined> {
  let text = "";
  const range = { end: MOUNTINFO_BYTES, highWaterMark: 4096, encoding: "latin1" } as const;
  for await (const chunk of createReadStream(proc.at("mountinfo"), range)) text += chunk;
  // In a user namespace any process can arrange its mounts as it likes. It can never leave one, so
  // a check that comes after the reading also holds for the reading.
  if (await readlink(proc.at("ns/user")) !== await readlink("/proc/self/ns/user")) {
    throw new Error("its first process has entered a user namespace");
  }

  // A line is "ID parent device root point options [optional fields] - type source options", and
  // the kernel escapes any space or newline in a field. The last line may have been cut short.
  const id = file.mountId(), lines = text.split("\n").slice(0, -1);
  const fields = lines.find((line) => line.startsWith(`${id} `))?.split(" ");
  return fields && { point: fields[4], type: fields[fields.indexOf("-", 6) + 1] };
}
