// How every soak decides whether the daemon leaks. It compares the lowest value of each figure in
// an early stretch with the lowest in a late one. The low points show what survives garbage
// collection, and leave out connections that are closing.
import assert from "node:assert/strict";

/** Fails if a figure has grown by more than its slack. A sample may lack some of the figures. */
export function assertNoGrowth<Figure extends string>(
  early: readonly Partial<Record<Figure, number>>[],
  late: readonly Partial<Record<Figure, number>>[],
  slack: Readonly<Record<Figure, number>>,
): void {
  const grown = (Object.keys(slack) as Figure[]).flatMap((figure) => {
    const [before = NaN, after = NaN] = [early, late]
      .map((samples) => Math.min(...samples.flatMap((sample) => sample[figure] ?? [])));
    return after - before <= slack[figure] ? [] : `${figure} grew from ${before} to ${after}`;
  });
  assert.ok(grown.length === 0, grown.join(", "));
}
