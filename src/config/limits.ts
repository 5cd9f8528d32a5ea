// The limits on a config's text. Each is far above any real config, and bounds the time and memory
// that reading one takes. A config that reaches all of them at once still fits in the chart's
// memory limit.

export const MAX_CONFIG_BYTES = 256 * 1024;
/**
 * Commas, colons, dashes and closing brackets, also in strings and comments. They are counted
 * before the text is parsed, and this allows 40 for each of 500 resources.
 */
export const MAX_MARKS = 20_000;
export const MAX_LINES = 20_000;
/** In one list or mapping. */
export const MAX_ENTRIES = 2000;
export const MAX_ALIASES = 1000;
/** Values, lists and mappings, with aliases expanded. */
export const MAX_VALUES = 20_000;
/** The characters of all keys and values, with aliases expanded. */
export const MAX_EXPANDED_TEXT = 512 * 1024;
export const MAX_DEPTH = 32;
/** Reading stops at this many problems, and further warnings are left out. */
export const MAX_PROBLEMS = 1000;
