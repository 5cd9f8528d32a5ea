/** The same as in package.json. A test compares the two. */
export const VERSION = "0.3.0";
