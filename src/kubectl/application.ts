// `kubectl nodeplug`. It runs on the user's own machine, so nothing that it imports needs Linux.

import type { Command } from "../cli/command.ts";
import type { Application } from "../cli/command_line.ts";
import { NODE_FLAG } from "./daemons.ts";
import { KUBECTL_FLAGS } from "./kubectl.ts";

export const KUBECTL_PLUGIN: Application = {
  name: "kubectl nodeplug",
  about: "kubectl nodeplug shows the devices of a whole cluster. It asks nodeplug's pods through " +
    "kubectl exec, and changes nothing.",
  commands: {
    devices: {
      summary: "Lists what is plugged in where, and who has it",
      load: async () => (await import("./devices.ts")).devices as Command,
    },
    explain: {
      summary: "Says what is wrong, or why a pod waits",
      load: async () => (await import("./explain.ts")).explain as Command,
    },
    scan: {
      summary: "Prints one config for the cluster's devices",
      load: async () => (await import("./scan.ts")).scan as Command,
    },
  },
  leadingFlags: { ...NODE_FLAG, ...KUBECTL_FLAGS },
};
