// Puts numbers of things into words, for messages that must stay short however many things there
// are.

/** "1 device" or "3 devices". */
export function counted(count: number, noun: string): string {
  return `${count} ${noun}${count === 1 ? "" : "s"}`;
}

/** The first `most` texts. If any are left out, a last one such as "and 4 more" counts those. */
export function abridged(texts: readonly string[], most: number): string[] {
  const more = texts.length - most;
  return more > 0 ? [...texts.slice(0, most), `and ${more} more`] : [...texts];
}

/** The same on one line: "a, b, c", or "a, b, c and 4 more". */
export function abridgedLine(texts: readonly string[], most: number): string {
  const parts = abridged(texts, most);
  return [parts.slice(0, most).join(", "), ...parts.slice(most)].join(" ");
}
