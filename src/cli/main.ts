#!/usr/bin/env node
import process from "node:process";
import { nearest } from "../config/problems.ts";
import { codeOf, InputError, messageOf, quote } from "../core/errors.ts";
import { type Command, helpFor, parseFlags, UsageError } from "./command.ts";
import { exit } from "./exit.ts";
import { VERSION } from "./version.ts";

// Each is loaded on demand, so that the daemon carries none of the others.
const COMMANDS = new Map<string, () => Promise<Command>>([
  ["serve", async () => (await import("./serve.ts")).serve as Command],
  ["scan", async () => (await import("./scan.ts")).scan as Command],
  ["explain", async () => (await import("./explain.ts")).explain as Command],
  ["validate", async () => (await import("./validate.ts")).validate as Command],
  ["clean", async () => (await import("./clean.ts")).clean as Command],
  ["check", async () => (await import("./check.ts")).check as Command],
  ["demo", async () => (await import("./demo.ts")).demo as Command],
]);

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

async function main(args: readonly string[], signal: AbortSignal): Promise<number> {
  if (args[0] === "help") return await main([...args.slice(1), "--help"], signal);
  const [first = "-"] = args;
  const named = !first.startsWith("-");
  const load = COMMANDS.get(named ? first : "serve");
  if (load === undefined) {
    const meant = nearest(first, [...COMMANDS.keys()]);
    throw new UsageError(
      `Unknown command ${quote(first)}${meant ? `; did you mean ${meant}?` : ""}`,
    );
  }
  const command = await load();
  const withVersion = { ...command, flags: { ...command.flags, version: { help: "" } } };
  const { help, ...invocation } = parseFlags(args.slice(named ? 1 : 0), withVersion);
  if (help) process.stdout.write((named ? "" : OVERVIEW) + helpFor(command));
  else if (invocation.flags.version) process.stdout.write(`${VERSION}\n`);
  else return await command.run({ ...invocation, signal });
  return 0;
}

function report(error: unknown, interrupted: boolean): number {
  if (interrupted) return 130;
  // A system error says all that there is to say. Anything else is a bug, and keeps its stack.
  const expected = error instanceof InputError || typeof codeOf(error) === "string";
  const text = expected || !(error instanceof Error) ? messageOf(error) : error.stack;
  const hint = error instanceof UsageError ? "\nSee nodeplug --help" : "";
  process.stderr.write(`${text}${hint}\n`);
  return error instanceof UsageError ? 2 : 1;
}

// Each stuck read of a USB string holds a thread, and Node has four. It makes them at first use.
process.env.UV_THREADPOOL_SIZE ??= "64";

const stop = new AbortController();
for (const name of ["SIGTERM", "SIGINT"]) process.on(name, () => stop.abort());
// A reader that has gone, such as head or a log collector, is no reason to stop serving.
for (const stream of [process.stdout, process.stderr]) stream.on("error", () => {});

void main(process.argv.slice(2), stop.signal)
  .catch((error) => report(error, stop.signal.aborted))
  .then((code) => exit(code, stop.signal));
