// Fits text to a number of columns. The text must have no colour yet, since escapes would be
// counted as columns.

import { printable } from "../core/errors.ts";

/**
 * A device's name may be in Chinese, Japanese or Korean, whose characters take two columns, as
 * emoji do.
 */
const WIDE =
  /[\p{Script=Han}\p{Script=Hiragana}\p{Script=Katakana}\p{Script=Hangul}\p{Emoji_Presentation}\uFF01-\uFF60]/gu;
/** However narrow the terminal, a line has room for this much. */
const MIN_ROOM = 20;

/** How many columns some text takes. */
export function widthOf(text: string): number {
  return /^[ -~]*$/.test(text)
    ? text.length
    : [...text.replace(/\p{M}/gu, "").replace(WIDE, "xx")].length;
}

/** The text, with spaces after it up to `width`. */
export function padded(text: string, width: number): string {
  return text + " ".repeat(Math.max(0, width - widthOf(text)));
}

/**
 * The text in at most `width` columns, with an ellipsis in place of what is cut. The last `kept`
 * columns stay.
 */
export function shortened(text: string, width: number, kept = Math.floor(width / 3)): string {
  if (widthOf(text) <= width) return text;
  const characters = [...text];
  const tail = fitting(characters.toReversed(), kept).reverse().join("");
  return `${fitting(characters, width - 1 - widthOf(tail)).join("")}…${tail}`;
}

/** Makes text safe, and breaks it at spaces. A word that no line has room for is broken too. */
export function wrap(text: string, columns: number): string[] {
  const room = Math.max(columns, MIN_ROOM), lines: string[] = [];
  let line = "";
  for (const word of printable(text).split(" ")) {
    const longer = line ? `${line} ${word}` : word;
    if (widthOf(longer) <= room) {
      line = longer;
      continue;
    }
    if (line) lines.push(line);
    for (line = word; widthOf(line) > room;) {
      const head = fitting([...line], room).join("");
      lines.push(head);
      line = line.slice(head.length);
    }
  }
  return [...lines, line];
}

/**
 * Text with a label before its first line, and the other lines below that line. `label` may have
 * colour.
 */
export function hanging(label: string, indent: number, lines: readonly string[]): string[] {
  return lines.map((line, i) => `${i === 0 ? label : " ".repeat(indent)}${line}`.trimEnd());
}

/** As many of the first characters as fit in `width`. */
function fitting(characters: readonly string[], width: number): string[] {
  let used = 0;
  const end = characters.findIndex((character) => (used += widthOf(character)) > width);
  return characters.slice(0, end < 0 ? undefined : end);
}
