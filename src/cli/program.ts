// Runs the command line of a program: an author's own daemon, which has called `run` with a config
// and hooks. This is the one file of src/cli that imports src/hooks, and only `nodeplug/daemon`
// imports it, so nodeplug's own daemon loads no code for hooks.

import { basename } from "node:path";
import process from "node:process";
import { InputError, messageOf } from "../core/errors.ts";
import { hooksFor } from "../hooks/program_hooks.ts";
import { readProgram } from "../hooks/program.ts";
import type { DaemonConfig } from "../hooks/types.ts";
import { chartConfigFor } from "./chart_config.ts";
import type { Command, CommandProgram } from "./command.ts";
import { runCommandLine } from "./command_line.ts";
import { DAEMON_COMMANDS } from "./daemon_commands.ts";

/** Runs the command line for a program with this config. */
export function runProgram(config: DaemonConfig): Promise<void> {
  // It is the script under Node and Deno, and the executable itself for a compiled program.
  const name = basename(process.argv[1] ?? process.argv0);
  const commands = Object.entries(DAEMON_COMMANDS).map(([command, { summary, load }]) =>
    [command, { summary, load: async () => withProgramFlags(await load()) }] as const
  );
  return runCommandLine({
    name,
    about: `${name} gives this host's devices to Kubernetes pods. It is made with nodeplug.`,
    commands: Object.fromEntries(commands),
    defaultCommand: "serve",
    readProgram: () => commandProgramOf(config),
  });
}

function commandProgramOf(config: DaemonConfig): CommandProgram {
  try {
    const program = readProgram(config);
    return {
      identity: JSON.stringify([config.domain, [...program.code.keys()].sort()]),
      config: program.config,
      chart: chartConfigFor(program.config),
      createHooks: hooksFor(program),
    };
  } catch (cause) {
    throw new InputError(messageOf(cause), { cause });
  }
}

/** A program looks for no file by itself, and takes no other plugin's flags. */
function withProgramFlags(command: Command): Command {
  const { config, device: _device, devs: _devs, ...others } = command.flags;
  if (config === undefined) return command;
  const help = "Adds to the program's config, or replaces keys of it";
  return { ...command, flags: { config: { ...config, help }, ...others } };
}
