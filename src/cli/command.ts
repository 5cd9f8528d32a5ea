// What a command is, and how its arguments are parsed. The parser also takes the spellings of Go's
// programs, since nodeplug can be started with the arguments of a plugin that it replaces.

import { parseArgs } from "node:util";
import type { ProgramConfig } from "../config/config.ts";
import { nearest } from "../core/nearest.ts";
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
  /** Its one letter, if it has one. */
  readonly short?: string;
  /** The heading that it is under in the help, if it is not among the command's own. */
  readonly section?: string;
}

export type Flags = Readonly<Record<string, Flag>>;

/** The flags that were given. */
export type Values<F extends Flags> = {
  readonly [Name in keyof F]?: F[Name] extends { repeats: true } ? string[]
    : F[Name] extends { value: string } ? string
    : boolean;
};

/** What a command needs of a program: an author's own daemon, which has called `run`. */
export interface CommandProgram extends Pick<DaemonOptions, "createHooks"> {
  /** Text that tells this program from others on the node, however each is started. */
  readonly identity: string;
  readonly config: ProgramConfig;
  /** Undefined unless the chart runs it. */
  readonly chart: ChartConfig | undefined;
}

/** What a command is started with. */
export interface Invocation<F extends Flags> {
  readonly flags: Values<F>;
  /** What its user typed before the command, such as "nodeplug". */
  readonly application: string;
  /** The arguments that are not flags, and the words after `--`. */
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
  /** Each is what follows the application's name. */
  readonly examples: readonly string[];
  readonly flags: F;
  /** Whether another program's command line follows `--`. */
  readonly takesCommand?: true;
  /** How many other arguments it takes. By default it takes none. */
  readonly maxArguments?: number;
  /** Resolves to the exit code. */
  run(invocation: Invocation<F>): Promise<number>;
}

/** A command line that makes no sense. */
export class UsageError extends InputError {}

/** Parses a command's arguments. Like Go programs, it also takes `-config` for `--config`. */
export function parseFlags(
  args: readonly string[],
  { flags, takesCommand, maxArguments = 0 }: Command,
): Pick<Invocation<Flags>, "flags" | "rest"> & { help: boolean } {
  const end = args.includes("--") ? args.indexOf("--") : args.length;
  const known: Flags = { ...flags, help: { help: "", short: "h" } };
  const options = Object.fromEntries(
    Object.entries(known).map((
      [name, { value, repeats = false }],
    ) => [name, { type: value ? "string" as const : "boolean" as const, multiple: repeats }]),
  );
  // A command that reads configs may be given smarter-device-manager's arguments, which include the
  // flags of its logger, glog.
  const takesGlog = Object.hasOwn(flags, "config");
  const { values, tokens, positionals } = parseArgs({
    args: args.slice(0, end).map((arg) => withTwoDashes(arg, known)),
    options: { ...takesGlog && GLOG_OPTIONS, ...options },
    strict: false,
    tokens: true,
  });
  for (const token of tokens) {
    if (token.kind === "positional" && maxArguments === 0) {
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
    if (flag.value || absent) continue;
    // Go's programs, such as kubectl, let a switch be spelt out.
    if (token.value === "true") values[token.name] = true;
    else if (token.value === "false") delete values[token.name];
    else throw new UsageError(`--${token.name} takes no value`);
  }
  const rest = [...positionals, ...args.slice(end + 1)];
  const extra = takesCommand ? undefined : rest[maxArguments];
  if (extra !== undefined) throw new UsageError(`Unexpected argument ${quote(extra)}`);
  return { flags: values as Values<Flags>, rest, help: values.help === true };
}

/** Spells out `-config`, and kubectl's `-n home`, `-n=home` and `-nhome`. */
function withTwoDashes(arg: string, known: Flags): string {
  const [, word = "", letter, rest = ""] = /^-(([A-Za-z])([^=]*))/.exec(arg) ?? [];
  if (letter === undefined) return arg;
  const [name, flag] = Object.entries(known).find(([, { short }]) => short === letter) ?? [];
  if (!flag || Object.hasOwn(known, word) || (rest && !flag.value)) return `-${arg}`;
  return `--${name}${arg.length > 2 ? "=" : ""}${arg.slice(2).replace(/^=/, "")}`;
}
