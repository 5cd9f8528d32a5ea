// Putting a program into Node rewrites Node's ELF file, and a file that was damaged in the process
// can still start and fail only when it loads an addon. So every script and executable answers one
// reserved argument, and the build runs what it has made with it.
import { execFileSync } from "node:child_process";

/** Given only this argument, a compiled program checks itself and runs nothing else. */
export const SELF_CHECK = "--nodeplug-self-check";
const PASSED = "The self-check passed";

/** Makes a call into libc, with an answer that can be told from a wrong one. */
const CALL_NATIVE_CODE = `
  if (loadKoffi().load(null).func("int getpid()")() !== process.pid) {
    throw new Error("A call through koffi gave a wrong answer");
  }`;

/** The statement that answers `SELF_CHECK`. It goes in a function, before the program. */
export const selfCheckSource = ({ hasKoffi }: { hasKoffi: boolean }): string => `
if (process.argv.length === 3 && process.argv[2] === "${SELF_CHECK}") {${
  hasKoffi ? CALL_NATIVE_CODE : ""
}
  return console.log("${PASSED}");
}`;

/**
 * Has a script or an executable check itself.
 *
 * @throws With its standard error, unless it passes.
 */
export function runSelfCheck(program: string, ...args: string[]): void {
  const output = execFileSync(program, [...args, SELF_CHECK], { encoding: "utf8", stdio: "pipe" });
  if (output.trim() !== PASSED) throw new Error(`Cannot use ${program}: it has no program inside`);
}
