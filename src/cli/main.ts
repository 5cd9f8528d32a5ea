#!/usr/bin/env node
import type { Command } from "./command.ts";
import { DAEMON_COMMANDS, runCommandLine } from "./command_line.ts";

const OVERVIEW = `nodeplug gives this host's devices to Kubernetes pods.

  nodeplug scan       Prints a config for this host's devices
  nodeplug explain    Shows what is offered, and why not more
  nodeplug validate   Checks configs, with no hardware
  nodeplug [serve]    Runs the daemon
  nodeplug clean      Removes nodeplug's files from this node
  nodeplug check      Plays the kubelet against any device plugin
  nodeplug demo       Shows the daemon at work, with no cluster
  nodeplug --version

`;

void runCommandLine({
  name: "nodeplug",
  overview: OVERVIEW,
  commands: new Map([
    ...DAEMON_COMMANDS,
    ["check", async () => (await import("./check.ts")).check as Command],
    ["demo", async () => (await import("./demo.ts")).demo as Command],
  ]),
});
