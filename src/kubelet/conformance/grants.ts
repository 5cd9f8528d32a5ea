import type { FullGrant } from "../../core/device.ts";
import { messageOf, quote } from "../../core/errors.ts";
import { grantProblem } from "../../core/grant.ts";
import type { Calls } from "./calls.ts";
import { fail, type Outcome, warn } from "./check.ts";
import type { Harness } from "./harness.ts";

/**
 * Allocates `ids`, and says why a container could not start with the answer, if it could not.
 *
 * - Paths must be absolute, and permissions must be letters from `rwm`.
 * - Each device file must be a device or a directory, and each mount source must exist, at the
 *   latest after PreStartContainer. A path that may not be looked at is only a warning.
 * - A variable's name must not be empty or have an `=`.
 * - A CDI name must have the form `vendor/class=device`. No spec is looked for.
 */
export async function judgeGrant(
  { harness, calls }: { readonly harness: Harness; readonly calls: Calls },
  ids: readonly string[],
): Promise<Outcome | undefined> {
  const grant = await calls.allocate(ids);
  const problem = grantProblem(grant);
  if (problem) return fail(problem);
  const flaw = judgePaths(grant, harness);
  if (flaw?.verdict !== "fail" || !calls.options.preStart) return flaw;
  // The runtime looks only after PreStartContainer, which may be what makes the path.
  await calls.preStart(ids);
  return judgePaths(grant, harness);
}

function judgePaths({ nodes, mounts }: FullGrant, { lookUp }: Harness): Outcome | undefined {
  let unseen: Outcome | undefined;
  for (const [what, places] of [["device file", nodes], ["mount source", mounts]] as const) {
    for (const { path } of places) {
      const subject = `the ${what} ${quote(path)}`;
      try {
        const type = lookUp(path);
        if (type === undefined) return fail(`${subject} does not exist`);
        // Runtimes take a directory for the device files in it.
        if (what === "device file" && type !== "char" && type !== "block" && type !== "dir") {
          return fail(`${subject} is not a device`);
        }
      } catch (error) {
        unseen ??= warn(`${subject} could not be looked at: ${messageOf(error)}`);
      }
    }
  }
  return unseen;
}

/** Says where two host paths meet at one container path, if they do. */
export function collision(answers: readonly FullGrant[]): string | undefined {
  for (const kind of ["nodes", "mounts"] as const) {
    const taken = new Map<string, string>();
    for (const { path, containerPath } of answers.flatMap((answer) => [...answer[kind]])) {
      const other = taken.get(containerPath) ?? path;
      if (other !== path) {
        return `${quote(other)} and ${quote(path)} are both at ${quote(containerPath)}`;
      }
      taken.set(containerPath, path);
    }
  }
  return undefined;
}
