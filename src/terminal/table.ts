// A table in the manner of `kubectl get`. In a terminal it is made to fit, and in a pipe nothing is cut.

import { printable } from "../core/errors.ts";
import { type Colour, paint } from "./paint.ts";
import { padded, shortened, widthOf } from "./wrap.ts";

/** A cell with nothing in it still has a word, so that `awk` and the eye can count columns. */
const NOTHING = "-";
/** Text is not cut to less than this. A table that still does not fit is left to overflow. */
const MIN_WIDTH = 7;

/** One column of a table of `T`s. */
export interface Column<T> {
  readonly title: string;
  readonly text: (row: T) => string | undefined;
  /** A shorter way to say it, for a narrow terminal. */
  readonly brief?: { readonly title?: string; readonly text?: (row: T) => string | undefined };
  readonly colour?: (row: T) => Colour | undefined;
  /** Set if it is of no use unless it is whole. */
  readonly isNeverCut?: true;
}

/** A column's title and cells, and the room that they have. */
interface Laid<T> {
  readonly column: Column<T>;
  readonly cells: readonly string[];
  width: number;
}

/**
 * The lines of a table. Given a `room`, it leaves out the columns that are empty. While it is wider than `room`, the gaps are narrowed, then the columns take their brief
 * forms with the greatest saving first, and then the widest are cut.
 */
export function table<T>(
  rows: readonly T[],
  columns: readonly Column<T>[],
  room = Infinity,
): string[] {
  // A program that reads a pipe counts on every column being there.
  const hasText = (column: Column<T>): boolean => room === Infinity || rows.some(column.text);
  const laid = columns.filter(hasText).map((column) => lay(rows, column));
  const widthWith = (gap: number): number =>
    laid.reduce((sum, { width }) => sum + width + gap, -gap);
  const gap = widthWith(3) <= room ? 3 : 2;

  const briefs = widthWith(gap) <= room ? [] : laid.map(({ column, width }, at) => {
    const brief = lay(rows, { ...column, ...column.brief });
    return { at, brief, saving: width - brief.width };
  });
  for (const { at, brief } of briefs.sort((a, b) => b.saving - a.saving)) {
    if (widthWith(gap) > room) laid[at] = brief;
  }
  while (widthWith(gap) > room) {
    const [widest] = laid
      .filter(({ column, width }) =>
        !column.isNeverCut && width > Math.max(MIN_WIDTH, column.title.length)
      )
      .sort((a, b) => b.width - a.width);
    if (widest === undefined) break;
    widest.width--;
  }

  return [undefined, ...rows].map((row, line) =>
    laid.map(({ column, cells, width }) => {
      const text = shortened(cells[line] ?? "", width);
      const colour = row === undefined ? "bold" : column.colour?.(row);
      return paint(text, colour) + padded(text, width + gap).slice(text.length);
    }).join("").trimEnd()
  );
}

function lay<T>(rows: readonly T[], column: Column<T>): Laid<T> {
  const cells = [column.title, ...rows.map((row) => printable(column.text(row) || NOTHING))];
  return { column, cells, width: cells.reduce((most, cell) => Math.max(most, widthOf(cell)), 0) };
}
