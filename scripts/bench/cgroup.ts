// Runs commands under a memory or CPU limit, as a pod would be. It works on cgroup v1 and v2, and
// needs root.
import * as fs from "node:fs";
import process from "node:process";

/** A limit for commands. */
export interface Cgroup extends Disposable {
  /** Goes before a command, to run it inside. */
  readonly join: readonly string[];
}

/** A file of a cgroup and its text, for each version of cgroups. */
type Limit = Record<"v1" | "v2", readonly [file: string, text: string]>;

/** Makes a cgroup, which on cgroup v1 is below this process's own. */
function makeCgroup(controller: string, limit: Limit): Cgroup & { path: string; isV1: boolean } {
  const line = new RegExp(`^\\d+:(?:\\w+,)*${controller}(?:,\\w+)*:(.*)`, "m");
  const v1 = line.exec(fs.readFileSync("/proc/self/cgroup", "utf8"))?.[1];
  const parent = v1 === undefined ? "/sys/fs/cgroup" : `/sys/fs/cgroup/${controller}${v1}`;
  const path = `${parent}/nodeplug-bench-${process.pid}`, [file, text] = limit[v1 ? "v1" : "v2"];
  fs.mkdirSync(path);
  try {
    fs.writeFileSync(`${path}/${file}`, text);
  } catch (error) {
    fs.rmdirSync(path);
    throw error;
  }
  return {
    path,
    isV1: v1 !== undefined,
    join: ["sh", "-c", `echo $$ > ${path}/cgroup.procs && exec "$@"`, "sh"],
    [Symbol.dispose]: () => fs.rmdirSync(path),
  };
}

/**
 * A memory limit. Unless it is quiet, disposing of it prints its peak, so a failure shows that too.
 */
export function memoryCgroup(
  limitMiB: number,
  { quiet = false } = {},
): Cgroup & { peakMiB(): number } {
  const bytes = String(limitMiB * 2 ** 20);
  const cgroup = makeCgroup("memory", {
    v1: ["memory.limit_in_bytes", bytes],
    v2: ["memory.max", bytes],
  });
  const file = `${cgroup.path}/memory.${cgroup.isV1 ? "max_usage_in_bytes" : "peak"}`;
  const peakMiB = (): number => Number(fs.readFileSync(file, "utf8")) / 2 ** 20;
  return {
    join: cgroup.join,
    peakMiB,
    [Symbol.dispose]() {
      using _ = cgroup;
      if (!quiet) console.log(`The cgroup's peak was ${peakMiB().toFixed(1)} of ${limitMiB} MiB`);
    },
  };
}

/** A CPU limit, over the kubelet's period of 100 ms. */
export function cpuCgroup(millicores: number): Cgroup {
  const quota = String(millicores * 100);
  return makeCgroup("cpu", { v1: ["cpu.cfs_quota_us", quota], v2: ["cpu.max", quota] });
}
