// Finds what a person most likely meant by a word that is not known: a key, a flag, a command or a
// name.

/** The known word that `typed` is most likely a slip for, if any is close. */
export function nearest(typed: string, known: readonly string[]): string | undefined {
  const plain = (word: string): string => word.toLowerCase().replace(/[-_ ]/g, "");
  const word = plain(typed.slice(0, 40));
  let best: string | undefined, least = Infinity;
  for (const candidate of known) {
    const other = plain(candidate);
    const cut = Math.min(word.length, other.length) >= 4 &&
      (word.startsWith(other) || other.startsWith(word));
    const allowed = other.length <= 4 ? 1 : 2;
    const far = Math.abs(word.length - other.length) > allowed;
    const edits = Math.min(far ? Infinity : distance(word, other), cut ? allowed : Infinity);
    if (edits <= allowed && edits < least) [best, least] = [candidate, edits];
  }
  return best;
}

/** How many insertions, deletions, replacements and swaps turn `a` into `b`. */
function distance(a: string, b: string): number {
  const rows: number[][] = [];
  const at = (i: number, j: number): number =>
    Math.min(i, j) < 0 ? Math.max(i, j) + 1 : rows[i]?.[j] ?? Infinity;
  for (let i = 0; i < a.length; i++) {
    const row: number[] = rows[i] = [];
    for (let j = 0; j < b.length; j++) {
      const swap = i > 0 && j > 0 && a[i] === b[j - 1] && a[i - 1] === b[j];
      row[j] = Math.min(
        at(i - 1, j) + 1,
        at(i, j - 1) + 1,
        at(i - 1, j - 1) + (a[i] === b[j] ? 0 : 1),
        swap ? at(i - 2, j - 2) + 1 : Infinity,
      );
    }
  }
  return at(a.length - 1, b.length - 1);
}
