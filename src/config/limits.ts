// Each is far above any real config, and bounds the time and memory that reading one takes.

export const MAX_CONFIG_BYTES = 256 * 1024;
export const MAX_ALIASES = 1000;
/** Keys, values and list items, with aliases expanded. */
export const MAX_VALUES = 100_000;
export const MAX_DEPTH = 32;
export const MAX_RESOURCES = 1000;
