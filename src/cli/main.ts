#!/usr/bin/env node
// The command `nodeplug`. A copy or a link that is named kubectl-nodeplug is the kubectl plugin
// instead.

import { basename } from "node:path";
import process from "node:process";
import type { Command } from "./command.ts";
import { type Application, runCommandLine } from "./command_line.ts";
import { DAEMON_COMMANDS } from "./daemon_commands.ts";

const NODEPLUG: Application = {
  name: "nodeplug",
  about: "nodeplug gives this host's devices to Kubernetes pods.",
  commands: {
    ...DAEMON_COMMANDS,
    check: {
      summary: "Plays the kubelet against any device plugin",
      load: async () => (await import("./check.ts")).check as Command,
    },
    demo: {
      summary: "Shows what nodeplug is for, with no cluster and no root",
      load: async () => (await import("./demo.ts")).demo as Command,
    },
    rehearse: { load: async () => (await import("./embedded.ts")).rehearse },
  },
  defaultCommand: "serve",
};

// A compiled executable has its name in argv0, and a script has it in argv[1].
const names = [process.argv0, process.argv[1] ?? ""].map((path) => basename(path));
if (names.some((name) => name.startsWith("kubectl-"))) {
  void import("../kubectl/application.ts").then(({ KUBECTL_PLUGIN }) =>
    runCommandLine(KUBECTL_PLUGIN)
  );
} else void runCommandLine(NODEPLUG);
