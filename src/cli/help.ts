// The text of `--help`, for an application and for each of its commands.

import { groupBy } from "../core/values.ts";
import { hanging, wrap } from "../terminal/wrap.ts";
import type { Command, Flag } from "./command.ts";
import type { Application } from "./command_line.ts";

/** What an application is for, and its commands. */
export function overviewOf(
  { name, about, commands, defaultCommand }: Application,
  columns: number,
): string[] {
  const rows = Object.entries(commands).filter(([, { summary }]) => summary).map((
    [command, { summary = "" }],
  ) => [command, command === defaultCommand ? `${summary} (the default)` : summary] as const);
  return [
    ...wrap(about, columns),
    "",
    `Usage: ${name} COMMAND [FLAGS]`,
    "",
    "Commands:",
    ...inTwoColumns(rows, columns),
    "",
    ...wrap(`"${name} COMMAND --help" has a command's flags and examples.`, columns),
    ...wrap(`"${name} --version" prints the version.`, columns),
  ];
}

/**
 * A command's usage and examples, and then its flags. Its own come first, and the sections follow
 * in order.
 */
export function helpFor(
  { usage, about, examples, flags }: Command,
  name: string,
  columns: number,
): string[] {
  const sections = groupBy(Object.entries(flags), ([, { section = "Flags" }]) => section);
  return [
    `Usage: ${name} ${usage}`,
    "",
    ...wrap(about, columns),
    "",
    examples.length === 1 ? "Example:" : "Examples:",
    ...examples.map((example) => `  ${name} ${example}`),
    ...[...sections].flatMap((
      [section, flags],
    ) => ["", `${section}:`, ...flagLines(flags, columns)]),
  ];
}

function flagLines(flags: readonly (readonly [string, Flag])[], columns: number): string[] {
  const rows = flags.filter(([, { help }]) => help).map(([name, { short, value, help }]) =>
    [[short && `-${short},`, `--${name}`, value].filter((word) => word).join(" "), help] as const
  );
  const named = flags.filter(([, { help }]) => !help).map(([name]) => `--${name}`);
  const others = named.length > 0 ? wrap(`Also ${named.join(", ")}`, columns - 2) : [];
  return [...inTwoColumns(rows, columns), ...others.map((line) => `  ${line}`)];
}

function inTwoColumns(rows: readonly (readonly [string, string])[], columns: number): string[] {
  const indent = Math.max(0, ...rows.map(([left]) => left.length)) + 4;
  return rows.flatMap(([left, right]) =>
    hanging(`  ${left}`.padEnd(indent), indent, wrap(right, columns - indent))
  );
}
