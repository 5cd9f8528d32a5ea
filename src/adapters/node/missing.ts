import { codeOf } from "../../core/errors.ts";

const MISSING: readonly unknown[] = ["ENOENT", "ENOTDIR", "ENAMETOOLONG", "ELOOP"];

/** Returns undefined if `error` says that a path leads nowhere, and throws it otherwise. */
export function ignoreMissing(error: unknown): undefined {
  if (MISSING.includes(codeOf(error))) return undefined;
  throw error;
}

/** Runs a file operation, and returns undefined if its path leads nowhere. */
export function unlessMissing<T>(operation: () => T): T | undefined {
  try {
    return operation();
  } catch (error) {
    return ignoreMissing(error);
  }
}
