// Makes this process a daemon's: it reads the command line, runs one command, takes the signals and sets the
// exit code. `nodeplug` and every program that calls `run` start here, and differ only in their `Application`.

import process from "node:process";
import { nearest } from "../config/problems.ts";
import { codeOf, InputError, messageOf, quote } from "../core/errors.ts";
import { type Command, type CommandProgram, helpFor, parseFlags, UsageError } from "./command.ts";
import { exit } from "./exit.ts";
import { VERSION } from "./version.ts";

/** Commands by their names. Each is loaded on demand, so that the daemon carries none of the others. */
export type Commands = ReadonlyMap<string, () => Promise<Command>>;

/** The commands that a program has too. */
export const DAEMON_COMMANDS: Commands = new Map([
  ["serve", async () => (await import("./serve.ts")).serve as Command],
  ["scan", async () => (await import("./scan.ts")).scan as Command],
  ["explain", async () => (await import("./explain.ts")).explain as Command],
  ["validate", async () => (await import("./validate.ts")).validate as Command],
  ["clean", async () => (await import("./clean.ts")).clean as Command],
]);

/** What a command line is given to. */
export interface Application {
  /** What its user types. */
  readonly name: string;
  /** What `--help` prints first, when no command is named. */
  readonly overview: string;
  readonly commands: Commands;
  /** Gives the author's config and hooks, or throws an `InputError`. `nodeplug` itself has none. */
  readonly readProgram?: () => CommandProgram;
}

/** Runs the command that the arguments name. Once it resolves, the process ends within half a second. */
export async function runCommandLine(application: Application): Promise<void> {
  // Each stuck read of a USB string holds a thread, and Node has four. It makes them at first use.
  process.env.UV_THREADPOOL_SIZE ??= "64";

  const stop = new AbortController();
  for (const name of ["SIGTERM", "SIGINT"]) process.on(name, () => stop.abort());
  // A reader that has gone, such as head or a log collector, is no reason to stop serving.
  for (const stream of [process.stdout, process.stderr]) stream.on("error", () => {});

  const code = await dispatch(application, process.argv.slice(2), stop.signal)
    .catch((error) => stop.signal.aborted ? 130 : report(error, application));
  await exit(code, stop.signal);
}

async function dispatch(
  application: Application,
  args: readonly string[],
  signal: AbortSignal,
): Promise<number> {
  if (args[0] === "help") return await dispatch(application, [...args.slice(1), "--help"], signal);
  const { name, overview, commands, readProgram } = application;
  const program = readProgram?.();
  const [first = "-"] = args;
  const named = !first.startsWith("-");
  const load = commands.get(named ? first : "serve");
  if (load === undefined) {
    const meant = nearest(first, [...commands.keys()]);
    throw new UsageError(
      `Unknown command ${quote(first)}${meant ? `; did you mean ${meant}?` : ""}`,
    );
  }
  const command = await load();
  const withVersion = { ...command, flags: { ...command.flags, version: { help: "" } } };
  const { help, ...invocation } = parseFlags(args.slice(named ? 1 : 0), withVersion);
  if (help) process.stdout.write((named ? "" : overview) + helpFor(command, name));
  else if (invocation.flags.version) {
    process.stdout.write(`${program ? "nodeplug " : ""}${VERSION}\n`);
  } else return await command.run({ ...invocation, signal, program });
  return 0;
}

function report(error: unknown, { name }: Application): number {
  // A system error says all that there is to say. Anything else is a bug, and keeps its stack.
  const expected = error instanceof InputError || typeof codeOf(error) === "string";
  const text = expected || !(error instanceof Error) ? messageOf(error) : error.stack;
  const hint = error instanceof UsageError ? `\nSee ${name} --help` : "";
  process.stderr.write(`${text}${hint}\n`);
  return error instanceof UsageError ? 2 : 1;
}
