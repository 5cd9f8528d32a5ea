import { readdirSync, readFileSync } from "node:fs";

export const PAGES = [
  "README.md",
  "CHANGELOG.md",
  ...readdirSync("docs").map((name) => `docs/${name}`),
];

/** The fenced blocks of one language on every page. */
export function codeBlocks(language) {
  return PAGES.flatMap((page) =>
    [...readFileSync(page, "utf8").matchAll(/^```(\w*)\n([^]*?)^```$/gm)]
      .filter((match) => match[1] === language).map((match) => ({ page, code: match[2] }))
  );
}
