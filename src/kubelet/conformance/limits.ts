/** Before a plugin counts as never registering or listing. It outlasts a failed dial and a retry. */
export const PATIENCE_MS = 30_000;
/** Before Allocate or GetPreferredAllocation counts as hung. The kubelet would wait for ever. */
export const HUNG_MS = 60_000;
/** For what is due at once. Missing it is never more than a warning. */
export const PROMPT_MS = 3000;
/** A plugin that has said nothing new for this long has finished starting. */
export const QUIET_MS = 500;

/** A time for a message, such as "1.5 s". */
export const seconds = (ms: number): string => `${Math.round(ms / 100) / 10} s`;
