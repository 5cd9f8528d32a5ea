import * as fs from "node:fs";
import process from "node:process";

/** A memory limit for commands. Disposing of it prints its peak, so a failure shows that too. */
export interface Cgroup extends Disposable {
  /** Goes before a command, to run it inside. */
  readonly join: readonly string[];
}

/** Makes a memory cgroup, which on cgroup v1 is below this process's own. */
export function memoryCgroup(limitMiB: number): Cgroup {
  const v1 = /^\d+:memory:(.*)/m.exec(fs.readFileSync("/proc/self/cgroup", "utf8"))?.[1];
  const parent = v1 === undefined ? "/sys/fs/cgroup" : `/sys/fs/cgroup/memory${v1}`;
  const path = `${parent}/nodeplug-soak-${process.pid}`;
  const [limit, peak] = v1 ? ["limit_in_bytes", "max_usage_in_bytes"] : ["max", "peak"];
  fs.mkdirSync(path);
  try {
    fs.writeFileSync(`${path}/memory.${limit}`, String(limitMiB * 2 ** 20));
  } catch (error) {
    fs.rmdirSync(path);
    throw error;
  }
  return {
    join: ["sh", "-c", `echo $$ > ${path}/cgroup.procs && exec "$@"`, "sh"],
    [Symbol.dispose]() {
      try {
        const most = Number(fs.readFileSync(`${path}/memory.${peak}`, "utf8")) / 2 ** 20;
        console.log(`The cgroup's peak was ${most.toFixed(1)} of ${limitMiB} MiB`);
      } finally {
        fs.rmdirSync(path);
      }
    },
  };
}
