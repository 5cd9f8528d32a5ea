// A table in the manner of `kubectl get`. In a terminal it is made to fit, and in a pipe nothing is
// cut.

import { printable } from "../core/errors.ts";
import { type Colour, paint } from "./paint.ts";
import { padded, shortened, widthOf } from "./wrap.ts";

/** A cell with nothing in it still has a word, so that `awk` and the eye can count columns. */
const NOTHING = "-";
const WIDE_GAP = 3;
const NARROW_GAP = 2;
/**
 * A name that is cut to less than this is hard to recognise, so a spare column is dropped first.
 */
const READABLE_WIDTH = 14;
/** Text is never cut to less than this. A table that still does not fit is left to overflow. */
const MIN_WIDTH = 7;

/** One column of a table of `T`s. */
export interface Column<T> {
  readonly title: string;
  readonly text: (row: T) => string | undefined;
  /** A shorter way to say it, for a narrow terminal. */
  readonly brief?: { readonly title?: string; readonly text?: (row: T) => string | undefined };
  readonly colour?: (row: T) => Colour | undefined;
  /**
   * Where its text is cut, if it must be. Most names differ at their ends too, so by default the
   * middle goes.
   */
  readonly cut?: "end" | "never";
  /** Set if the table can do without it. */
  readonly isSpare?: true;
}

/** A column's title and cells, and the room that they have. */
interface Laid<T> {
  readonly column: Column<T>;
  readonly cells: readonly string[];
  width: number;
}

/**
 * The lines of a table. Given a `room`, it is made to fit, and leaves out the columns that are
 * empty.
 */
export function table<T>(
  rows: readonly T[],
  columns: readonly Column<T>[],
  room = Infinity,
): string[] {
  // A program that reads a pipe counts on every column being there.
  const hasText = (column: Column<T>): boolean => room === Infinity || rows.some(column.text);
  const whole = columns.filter(hasText).map((column) => lay(rows, column));
  const gap = totalWidth(whole, WIDE_GAP) <= room ? WIDE_GAP : NARROW_GAP;
  const laid = totalWidth(whole, gap) <= room ? whole : fitted(rows, whole, room);
  return [undefined, ...rows].map((row, line) =>
    laid.map(({ column, cells, width }) => {
      const text = shortened(cells[line] ?? "", width, column.cut === "end" ? 0 : undefined);
      const colour = row === undefined ? "bold" : column.colour?.(row);
      return paint(text, colour) + padded(text, width + gap).slice(text.length);
    }).join("").trimEnd()
  );
}

/**
 * Gives columns their brief forms, with the greatest saving first. If that is not enough, it cuts
 * the widest.
 */
function fitted<T>(rows: readonly T[], whole: readonly Laid<T>[], room: number): Laid<T>[] {
  const laid = [...whole],
    fits = (some: readonly Laid<T>[]) => totalWidth(some, NARROW_GAP) <= room;
  const briefs = whole.map(({ column, width }, at) => {
    const brief = lay(rows, { ...column, ...column.brief });
    return { at, brief, saving: width - brief.width };
  });
  for (const { at, brief } of briefs.sort((a, b) => b.saving - a.saving)) {
    if (!fits(laid)) laid[at] = brief;
  }
  const readable = cutTo(laid, { room, least: READABLE_WIDTH });
  if (fits(readable)) return readable;
  return cutTo(laid.filter(({ column }) => !column.isSpare), { room, least: MIN_WIDTH });
}

/** The columns, with the widest narrowed until they fit or none is wider than `least`. */
function cutTo<T>(
  columns: readonly Laid<T>[],
  { room, least }: { room: number; least: number },
): Laid<T>[] {
  const laid = columns.map((one) => ({ ...one }));
  const canBeCut = ({ column, width }: Laid<T>): boolean =>
    column.cut !== "never" && width > Math.max(least, column.title.length);
  while (totalWidth(laid, NARROW_GAP) > room) {
    const [widest] = laid.filter(canBeCut).sort((a, b) => b.width - a.width);
    if (widest === undefined) break;
    widest.width--;
  }
  return laid;
}

function totalWidth<T>(laid: readonly Laid<T>[], gap: number): number {
  return laid.reduce((sum, { width }) => sum + width + gap, -gap);
}

function lay<T>(rows: readonly T[], column: Column<T>): Laid<T> {
  const cells = [column.title, ...rows.map((row) => printable(column.text(row) || NOTHING))];
  return { column, cells, width: cells.reduce((most, cell) => Math.max(most, widthOf(cell)), 0) };
}
