// Prints figures as they come, and keeps count of the targets.
import { loadavg } from "node:os";

const problems: string[] = [];
const unchecked: string[] = [];
let met = 0;

/** A figure to three significant digits. */
export function rounded(value: number): string {
  return value.toLocaleString("en-US", { maximumSignificantDigits: 3 });
}

/** Prints one row of a Markdown table. */
export function printRow(cells: readonly (string | number)[]): void {
  console.log(`| ${cells.join(" | ")} |`);
}

/** Prints a figure that has no target. */
export function note(title: string, figures: string): void {
  console.log(`       ${title}: ${figures}`);
}

/** Prints a figure with its verdict. One that could not be measured is NaN, and so misses. */
export function check(title: string, figures: string, isMet: boolean): void {
  console.log(`${isMet ? "met   " : "MISSED"} ${title}: ${figures}`);
  if (isMet) met++;
  else problems.push(`Missed: ${title}`);
}

/** Notes a target that this run has no way to check. */
export function skip(title: string): void {
  unchecked.push(`Not checked without --peer: ${title}`);
}

/** Notes why a part could not go on. */
export function fail(reason: string): void {
  console.log(`FAILED ${reason}`);
  problems.push(`Failed: ${reason}`);
}

/** Prints the summary, and returns the exit code. */
export function conclude(): number {
  console.log(`\nTargets met: ${met}. The load average is ${loadavg().map(rounded).join(", ")}`);
  for (const line of [...problems, ...unchecked]) console.log(`- ${line}`);
  return problems.length > 0 ? 1 : 0;
}
