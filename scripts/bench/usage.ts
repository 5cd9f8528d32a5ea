// What /proc tells of a process.
import * as fs from "node:fs";
import { unlessMissing } from "../../src/adapters/node/missing.ts";
import { bounded, sleep } from "./waiting.ts";

/** A process is at rest once it has used under `cpuMs` in `ms`, which outlasts USB settling. */
const REST = { cpuMs: 0.5, ms: 200 };

/** Memory is in MiB. */
export interface Usage {
  readonly anonymous: number;
  readonly resident: number;
  readonly descriptors: number;
  readonly watches: number;
}

/** A descriptor or a thread can go between being listed and being read. */
function read(pid: number, path: string): string {
  return unlessMissing(() => fs.readFileSync(`/proc/${pid}/${path}`, "utf8")) ?? "0";
}

/** The time that its threads have run, which waiting for a busy core does not add to. */
export function cpuMs(pid: number): number {
  return fs.readdirSync(`/proc/${pid}/task`)
    .reduce((sum, id) => sum + parseInt(read(pid, `task/${id}/schedstat`)) / 1e6, 0);
}

/** Waits until it has done what it was left to do, and gives its CPU time then. */
export function atRest(pid: () => number): Promise<number> {
  return bounded("come to rest", async (signal) => {
    let mark = -Infinity, since = 0;
    while (true) {
      const cpu = cpuMs(pid()), now = performance.now();
      if (cpu - mark >= REST.cpuMs) [mark, since] = [cpu, now];
      else if (now - since >= REST.ms) return cpu;
      await sleep(20);
      signal.throwIfAborted();
    }
  });
}

export function usageOf(pid: number): Usage {
  const status = read(pid, "status"), descriptors = fs.readdirSync(`/proc/${pid}/fd`);
  const mebibytes = (key: string): number =>
    Number(new RegExp(`${key}:\\s+(\\d+)`).exec(status)?.[1]) / 1024;
  const watches = descriptors.flatMap((fd) => read(pid, `fdinfo/${fd}`).match(/^inotify/gm) ?? []);
  return {
    anonymous: mebibytes("RssAnon"),
    resident: mebibytes("VmRSS"),
    descriptors: descriptors.length,
    watches: watches.length,
  };
}
