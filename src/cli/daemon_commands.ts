// The commands that `nodeplug` and every program that calls `run` have.

import type { Command } from "./command.ts";
import type { Commands } from "./command_line.ts";

export const DAEMON_COMMANDS: Commands = {
  scan: {
    summary: "Prints a config for this host's devices",
    load: async () => (await import("./scan.ts")).scan as Command,
  },
  serve: {
    summary: "Runs the daemon",
    load: async () => (await import("./serve.ts")).serve as Command,
  },
  devices: {
    summary: "Lists what is plugged in, and who has it",
    load: async () => (await import("./devices.ts")).devices as Command,
  },
  explain: {
    summary: "Says what is wrong, and what a pod gets",
    load: async () => (await import("./explain.ts")).explain as Command,
  },
  validate: {
    summary: "Checks configs, with no hardware",
    load: async () => (await import("./validate.ts")).validate as Command,
  },
  clean: {
    summary: "Removes nodeplug's files from this node",
    load: async () => (await import("./clean.ts")).clean as Command,
  },
};
