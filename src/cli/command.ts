import { parseArgs } from "node:util";
import type { ProgramConfig } from "../config/config.ts";
import { nearest } from "../config/problems.ts";
import { InputError, quote } from "../core/errors.ts";
import type { DaemonOptions } from "../frontends/environment.ts";
import type { ChartConfig } from "./chart_config.ts";
import { GLOG_OPTIONS, isGlogFlag } from "./glog.ts";

/** One flag. With no `value`, it is a switch. */
export interface Flag {
  /** What its value is called in the help. */
  readonly value?: string;
  readonly help: string;
  readonly repeats?: true;
}

export type Flags = Readonly<Record<string, Flag>>;

/** The flags that were given. */
export type Values<F extends Flags> = {
  readonly [Name in keyof F]?: F[Name] extends { repeats: true } ? string[]
    : F[Name] extends { value: string } ? string
    : boolean;
};

/** What a command has of the program that has called `run`. */
export interface CommandProgram extends Pick<DaemonOptions, "createHooks"> {
  /** What tells it from other programs on the node, however it is started. */
  readonly identity: string;
  readonly config: ProgramConfig;
  /** Undefined unless the chart runs it. */
  readonly chart: ChartConfig | undefined;
}

/** What a command is started with. */
export interface Invocation<F extends Flags> {
  readonly flags: Values<F>;
  /** The files that are named, and the words after `--`. */
  readonly rest: readonly string[];
  /** Aborts on SIGTERM or SIGINT. */
  readonly signal: AbortSignal;
  /** Undefined in `nodeplug` itself. */
  readonly program?: CommandProgram | undefined;
}

/** A subcommand. */
export interface Command<F extends Flags = Flags> {
  readonly usage: string;
  readonly about: string;
  readonly flags: F;
  readonly takesCommand?: true;
  readonly takesFiles?: true;
  /** Resolves to the exit code. */
  run(invocation: Invocation<F>): Promise<number>;
}

/** A command line that makes no sense. */
export class UsageError extends InputError {}

/** Parses a command's arguments. Like Go programs, it also takes `-config` for `--config`. */
export function parseFlags(
  args: readonly string[],
  { flags, takesCommand, takesFiles }: Command,
): Pick<Invocation<Flags>, "flags" | "rest"> & { help: boolean } {
  const end = args.includes("--") ? args.indexOf("--") : args.length;
  const known: Flags = { ...flags, help: { help: "" } };
  const options = Object.fromEntries(
    Object.entries(known).map((
      [name, { value, repeats = false }],
    ) => [name, { type: value ? "string" as const : "boolean" as const, multiple: repeats }]),
  );
  // A command that reads other plugins' configs is also started with their arguments.
  const takesGlog = Object.hasOwn(flags, "config");
  const { values, tokens, positionals } = parseArgs({
    args: args.slice(0, end).map((arg) =>
      arg === "-h" ? "--help" : arg.replace(/^-(?=[a-z])/, "--")
    ),
    options: { ...takesGlog && GLOG_OPTIONS, ...options },
    strict: false,
    tokens: true,
  });
  for (const token of tokens) {
    if (token.kind === "positional" && !takesFiles) {
      const hint = takesCommand ? "; put -- before the plugin's command" : "";
      throw new UsageError(`Unexpected argument ${quote(token.value)}${hint}`);
    }
    if (token.kind !== "option") continue;
    if (takesGlog && isGlogFlag(token.name, token.value)) {
      delete values[token.name];
      continue;
    }
    const flag = Object.hasOwn(known, token.name) ? known[token.name] : undefined;
    if (flag === undefined) {
      const meant = nearest(token.name, Object.keys(known));
      const hint = meant ? `; did you mean --${meant}?` : "";
      throw new UsageError(`Unknown flag ${quote(token.rawName)}${hint}`);
    }
    const absent = token.value === undefined ||
      (!token.inlineValue && /^--[a-z]/.test(token.value));
    if (flag.value && absent) throw new UsageError(`--${token.name} needs a ${flag.value}`);
    if (!flag.value && !absent) throw new UsageError(`--${token.name} takes no value`);
  }
  const rest = [...positionals, ...args.slice(end + 1)];
  if (rest[0] !== undefined && !takesCommand && !takesFiles) {
    throw new UsageError(`Unexpected argument ${quote(rest[0])}`);
  }
  return { flags: values as Values<Flags>, rest, help: values.help === true };
}

/** The text of a command's `--help`. */
export function helpFor({ usage, about, flags }: Command, application: string): string {
  const rows = Object.entries(flags).map(([name, { value = "", help }]) =>
    `  ${`--${name} ${value}`.padEnd(29)} ${help}\n`
  );
  return `Usage: ${application} ${usage}\n\n${about}\n${rows.length > 0 ? "\n" : ""}${
    rows.join("")
  }`;
}
