import { existsSync } from "node:fs";
import type { Kernel } from "../kernel.ts";
import { deviceAllow } from "../systemd_messages.ts";
import { setListedRules } from "./cgroup_v1.ts";
import { setProgram } from "./cgroup_v2.ts";
import { setNodes } from "./container_dev.ts";
import { setProperties } from "./systemd.ts";

/** Where the host's hierarchy with the device controller is mounted. */
export interface Cgroups {
  readonly version: 1 | 2;
  readonly directory: string;
}

/** The real kernel. `hostRoot` has no slash at its end. */
export function createKernel(hostRoot: string, cgroups: Cgroups): Kernel {
  return {
    setRules({ cgroup }, rules) {
      // With systemd, crun puts the container one level below its scope.
      const own = cgroups.directory + cgroup, below = `${own}/container`;
      const levels = existsSync(below) ? [own, below] : [own];
      return (cgroups.version === 2 ? setProgram : setListedRules)(levels, rules);
    },
    tellSystemd(unit, rules) {
      // Newer crun gives systemd a pinned program in place of a list.
      const isPinned = existsSync(`${hostRoot}/sys/fs/bpf/crun/${unit.replaceAll(".", "_")}`);
      const properties = [...isPinned ? [["BPFProgram", []] as const] : [], ...deviceAllow(rules)];
      return setProperties(`${hostRoot}/run/systemd/private`, unit, properties);
    },
    setNodes: (target, nodes, isStale) => setNodes({ target, hostRoot }, nodes, isStale),
  };
}
