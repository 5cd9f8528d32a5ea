// Turns trials into tables.
import { type Step, STEPS, type Trial } from "./measure.ts";

type Cell = string | number | undefined;

/** A figure of a trial, and how many times it may grow at ten times the size. */
interface Row {
  readonly title: string;
  readonly of: (trial: Trial) => number | undefined;
  readonly target?: number;
}

const IDLE = "Idle, CPU ms a minute";

function rowsFor(steps: readonly Step[]): Row[] {
  return [
    ...steps.flatMap((step): Row[] => {
      const { title, target } = STEPS[step];
      const cpu: Row = { title: `${title}, CPU ms`, of: ({ costs }) => costs[step]?.cpu, target };
      // Nothing answers an unrelated node, so there is no wait to time.
      if (step === "unrelated") return [cpu];
      return [cpu, { title: `${title}, wall ms`, of: ({ costs }) => costs[step]?.wall }];
    }),
    { title: IDLE, of: ({ idle }) => idle },
    { title: "Anonymous memory after load, MiB", of: ({ usage }) => usage?.anonymous },
    { title: "Resident memory after load, MiB", of: ({ usage }) => usage?.resident },
  ];
}

function text(cell: Cell): string {
  return typeof cell === "number"
    ? cell.toLocaleString("en-US", { maximumSignificantDigits: 3 })
    : cell ?? "-";
}

/** Prints Markdown, which reads well as it is and can go into the docs. */
function print(heading: string, trials: ReadonlyMap<string, Trial>, table: Cell[][]): void {
  const [head = [], ...body] = table.map((row) => row.map(text));
  const widths = head.map((_, i) => Math.max(...[head, ...body].map((r) => r[i]?.length ?? 0)));
  const line = (row: string[]): string =>
    `| ${widths.map((width, i) => (row[i] ?? "").padEnd(width)).join(" | ")} |`;
  console.log(`\n${heading}\n`);
  console.log([head, widths.map((width) => "-".repeat(width)), ...body].map(line).join("\n"));
  for (const [label, { failures }] of trials) {
    for (const failure of failures) console.log(`FAILED with ${label}. ${failure}`);
  }
}

/** The rows that some trial has a figure for. */
function filled(steps: readonly Step[], trials: readonly Trial[]): Row[] {
  return rowsFor(steps).filter(({ of }) => trials.some((trial) => of(trial) !== undefined));
}

/** Prints plugins side by side, by label. */
export function printComparison(
  heading: string,
  trials: ReadonlyMap<string, Trial>,
  steps: readonly Step[],
): void {
  const all = [...trials.values()];
  const rows = filled(steps, all).map(({ title, of }) => [title, ...all.map(of)]);
  print(heading, trials, [["", ...trials.keys()], ...rows]);
}

/**
 * Prints a scenario's two sizes against the targets, and returns the titles of the rows that miss.
 * `peerIdle` is the most that the large size may use while idle, if it has such a target.
 */
export function printScaling(
  heading: string,
  trials: ReadonlyMap<string, Trial>,
  { steps, peerIdle }: { steps: readonly Step[]; peerIdle: number | undefined },
): string[] {
  const both = [...trials.values()], missed: string[] = [];
  const rows = filled(steps, both).map(({ title, of, target }): Cell[] => {
    const [usual, large] = both.map(of);
    const figures = [title, usual, large, usual && large !== undefined ? large / usual : undefined];
    const [goal, most] = target !== undefined
      ? [`${target}x`, target * (usual ?? NaN)]
      : title === IDLE && peerIdle !== undefined
      ? [`peer's ${text(peerIdle)}`, peerIdle]
      : [];
    if (most === undefined) return figures;
    const met = large !== undefined && large <= most;
    if (!met) missed.push(title);
    return [...figures, goal, met ? "met" : "MISSED"];
  });
  print(heading, trials, [["", ...trials.keys(), "Ratio", "At most", "Verdict"], ...rows]);
  return missed;
}
