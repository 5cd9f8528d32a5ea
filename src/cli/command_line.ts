// Takes over the process: it reads the command line, runs one command, takes the signals and sets
// the exit code. `nodeplug`, `kubectl nodeplug` and every program that calls `run` start here, each
// with its own `Application`.
//
// The exit code is 0 for success, 1 for a failure, 2 for a bad command line, and 130 for a command
// that a signal has interrupted.

import process from "node:process";
import { nearest } from "../core/nearest.ts";
import { codeOf, InputError, messageOf, quote } from "../core/errors.ts";
import { complain } from "../terminal/messages.ts";
import { proseColumns } from "../terminal/paint.ts";
import {
  type Command,
  type CommandProgram,
  type Flags,
  parseFlags,
  UsageError,
} from "./command.ts";
import { exit } from "./exit.ts";
import { helpFor, overviewOf } from "./help.ts";
import { print } from "./output.ts";
import { VERSION } from "./version.ts";

/**
 * Commands by their names. Each is loaded on demand, so that the daemon carries none of the others.
 * One with no summary is not for users, and is left out of the help.
 */
export type Commands = Readonly<
  Record<string, { readonly summary?: string | undefined; readonly load: () => Promise<Command> }>
>;

/** What a command line is given to. */
export interface Application {
  /** What its user types. */
  readonly name: string;
  /** What `--help` prints first, when no command is named. */
  readonly about: string;
  readonly commands: Commands;
  /** The command that runs if the arguments begin with a flag. */
  readonly defaultCommand?: string;
  /** With no default command, the flags that may come before the command's name. */
  readonly leadingFlags?: Flags;
  /** Gives the author's config and hooks, or throws an `InputError`. `nodeplug` itself has none. */
  readonly readProgram?: () => CommandProgram;
}

/**
 * Runs the command that the arguments name. Once it resolves, the process ends within half a
 * second.
 */
export async function runCommandLine(application: Application): Promise<void> {
  // A USB device that never answers a read of its serial keeps one of Node's worker threads, of
  // which there are four by default. Node reads this variable when it first needs such a thread. If
  // loading the modules has needed one already, the variable must be set before Node starts.
  process.env.UV_THREADPOOL_SIZE ??= "64";

  const stop = new AbortController();
  for (const name of ["SIGTERM", "SIGINT"]) process.on(name, () => stop.abort());
  // A reader that has gone, such as head or a log collector, is no reason to stop serving.
  for (const stream of [process.stdout, process.stderr]) stream.on("error", () => {});

  const code = await dispatch(application, process.argv.slice(2), stop.signal)
    .catch((error) => stop.signal.aborted ? 130 : report(error, application.name));
  await exit(code, stop.signal);
}

async function dispatch(
  application: Application,
  args: readonly string[],
  signal: AbortSignal,
): Promise<number> {
  if (args[0] === "help") return await dispatch(application, [...args.slice(1), "--help"], signal);
  const { name, commands, defaultCommand, readProgram } = application;
  const program = readProgram?.(), at = commandIndex(args, application);
  const rest = args.filter((_, i) => i !== at), word = args[at] ?? defaultCommand;
  const asksForHelp = rest.some((arg) => /^(-h|--?help)$/.test(arg));
  if (rest.some((arg, i) => /^--?version$/.test(arg) && !rest.slice(0, i).includes("--"))) {
    print(`${program ? "nodeplug " : ""}${VERSION}`);
    return 0;
  }
  if (word === undefined || (at < 0 && asksForHelp)) {
    print(...overviewOf(application, proseColumns()));
    return asksForHelp || args.length === 0 ? 0 : 2;
  }
  if (!Object.hasOwn(commands, word)) {
    const meant = nearest(word, Object.keys(commands));
    throw new UsageError(
      `Unknown command ${quote(word)}${meant ? `; did you mean ${meant}?` : ""}`,
    );
  }
  const command = await commands[word]?.load() as Command;
  try {
    const { help, ...invocation } = parseFlags(rest, command);
    if (!help) return await command.run({ ...invocation, application: name, signal, program });
    print(...helpFor(command, name, proseColumns()));
    return 0;
  } catch (error) {
    if (!(error instanceof UsageError)) throw error;
    return report(error, `${name} ${word}`);
  }
}

/** Where the command's name is among the arguments, or -1 if it is left out. */
function commandIndex(args: readonly string[], { leadingFlags }: Application): number {
  if (leadingFlags === undefined) return args[0]?.startsWith("-") === false ? 0 : -1;
  const withValues = Object.entries(leadingFlags).filter(([, { value }]) => value)
    .flatMap(([name, { short }]) => [`--${name}`, `-${short}`]);
  return args.findIndex((arg, i) =>
    !arg.startsWith("-") && !withValues.includes(args[i - 1] ?? "")
  );
}

/** @param command What to ask for help, if the command line was wrong. */
function report(error: unknown, command: string): number {
  // A system error says all that there is to say. Anything else is a bug, and keeps its stack.
  const expected = error instanceof InputError || typeof codeOf(error) === "string";
  const text = expected || !(error instanceof Error) ? messageOf(error) : error.stack;
  complain(`${text}${error instanceof UsageError ? `\nSee ${command} --help` : ""}`);
  return error instanceof UsageError ? 2 : 1;
}
