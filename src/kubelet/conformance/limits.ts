/**
 * How long a plugin has to register or to send a list. It outlasts a dial that fails after 10 s,
 * and a retry.
 */
export const PATIENCE_MS = 30_000;
/**
 * How long Allocate or GetPreferredAllocation may take before it counts as hung. The kubelet would
 * wait for ever.
 */
export const HUNG_MS = 60_000;
/**
 * How long a plugin has for what is due at once, such as its first list or its exit. Missing this
 * is never more than a warning.
 */
export const PROMPT_MS = 3000;
/** A plugin that has said nothing new for this long has finished starting. */
export const QUIET_MS = 500;

/** A time for a message, such as "1.5 s". */
export const seconds = (ms: number): string => `${Math.round(ms / 100) / 10} s`;
