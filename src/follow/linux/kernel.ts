// The `Kernel` port on Linux. It picks the calls for the host's version of cgroups, and joins the
// files of this folder together. Importing it loads native code, so open.ts checks first that the
// daemon has the privileges to use it.

import { existsSync, watch } from "node:fs";
import { attempt, messageOf } from "../../core/errors.ts";
import { mayBlock } from "../../core/blocking.ts";
import { setDenial, setProgram } from "../attachments.ts";
import type { Kernel, Target } from "../kernel.ts";
import { withoutDevices } from "../rules.ts";
import { deviceAllow } from "../systemd_messages.ts";
import { setListedRules } from "./cgroup_v1.ts";
import { attachmentsOf } from "./cgroup_v2.ts";
import { openDev } from "./container_dev.ts";
import { setNodes } from "./container_nodes.ts";
import { dropPinnedProgram } from "./pinned_program.ts";
import { setProperties } from "./systemd.ts";

/** Where the host's hierarchy with the device controller is mounted. */
export interface Cgroups {
  readonly version: 1 | 2;
  readonly directory: string;
}

/** The real kernel. `hostRoot` has no slash at its end. */
export function createKernel(hostRoot: string, { version, directory }: Cgroups): Kernel {
  /** A container's cgroups. With systemd, crun puts the container one level below its scope. */
  const levelsOf = ({ cgroup }: Target): string[] => {
    const own = directory + cgroup, below = `${own}/container`;
    return existsSync(below) ? [own, below] : [own];
  };

  return {
    setRules(target, rules) {
      if (version === 2) return setProgram(levelsOf(target).map(attachmentsOf), rules);
      return setListedRules(levelsOf(target), () => rules);
    },

    revokeRules(target, { revoked, valid }) {
      // On v2 a program also holds for the level below its own.
      if (version === 2) return setDenial(attachmentsOf(directory + target.cgroup), revoked);
      setListedRules(levelsOf(target), (actual) => [...withoutDevices(actual, revoked), ...valid]);
    },

    watchCgroup(target, listener) {
      // The kernel itself reports a change of files such as memory.events, up to 100 times a second
      // for a container at its limit. That is no write, and the cgroup would never seem quiet.
      const onChange = (_event: string, name: string | null): void => {
        if (!name?.includes(".events")) listener();
      };
      // The rules are also checked on a timer, so a watch that cannot be had or fails only costs
      // time.
      const watchers = levelsOf(target).flatMap((level) =>
        attempt(() => watch(level, { persistent: false }, onChange).on("error", () => {})) ?? []
      );
      return () => watchers.forEach((watcher) => watcher.close());
    },

    async tellSystemd(unit, rules) {
      try {
        const properties = deviceAllow(rules);
        await setProperties(`${hostRoot}/run/systemd/private`, { unit, properties });
        if (version === 2) await dropPinnedProgram(`${hostRoot}/run/systemd/transient`, unit);
      } catch (cause) {
        throw new Error(`systemd cannot be told its rules: ${messageOf(cause)}`, { cause });
      }
    },

    setNodes: (target, nodes, options) =>
      mayBlock(async () => {
        await using dev = await openDev(target, hostRoot);
        await setNodes(dev, nodes, options);
      }),

    // Only a resource with `udev` needs this code.
    sendEvents: async (target, events) =>
      await (await import("./udev_events.ts")).sendEvents(target, events, hostRoot),
  };
}
