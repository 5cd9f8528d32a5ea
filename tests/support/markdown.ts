import assert from "node:assert/strict";
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";

/** The pages of the manual that is in a folder, as paths from that folder. */
export const pagesIn = (root) => [
  "README.md",
  "CHANGELOG.md",
  ...readdirSync(`${root}/docs`, { recursive: true }).filter((name) => name.endsWith(".md"))
    .map((name) => `docs/${name}`),
];

export const PAGES = pagesIn(".");

/** The fenced blocks of some Markdown, in order. */
export const blocksIn = (text) =>
  [...text.matchAll(/^```(\w*)\n([^]*?)^```$/gm)].map(([, language, code]) => ({ language, code }));

/** The fenced blocks of one language on every page. */
export function codeBlocks(language) {
  return PAGES.flatMap((page) =>
    blocksIn(readFileSync(page, "utf8")).filter((block) => block.language === language)
      .map(({ code }) => ({ page, code }))
  );
}

/** The links of the manual in a folder that lead to no file, or to no heading of it. */
export function deadLinksIn(root) {
  const read = (path) => readFileSync(join(root, path), "utf8");
  const slug = (heading) =>
    heading.toLowerCase().replace(/[^\w -]/g, "").trim().replaceAll(" ", "-");
  return pagesIn(root).flatMap((page) =>
    [...read(page).matchAll(/\]\(([^)#]*)#?([^)]*)\)/g)].filter(([, path, anchor]) => {
      const target = path ? join(dirname(page), path) : page;
      if (!existsSync(join(root, target))) return true;
      return anchor && !read(target).match(/^#+ .*/gm).map(slug).includes(anchor);
    }).map(([link]) => `${page}: ${link}`)
  );
}

/** Checks that a command has printed what the manual shows. A line of "..." stands for any lines. */
export function assertShows(printed, shown) {
  const lines = (text) => `\n${text.trimEnd()}\n`;
  const literal = (text) => text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
  const pattern = lines(shown).split("\n...").map(literal).join("(?:\n.*)*");
  assert.ok(new RegExp(`^${pattern}$`).test(lines(printed)), `Shown:\n${shown}\nGot:\n${printed}`);
}
