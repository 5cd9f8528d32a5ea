import assert from "node:assert/strict";
import { cpSync, existsSync, mkdirSync, writeFileSync } from "node:fs";
import { basename } from "node:path";
import { after } from "node:test";
import { codeBlocks } from "../support/markdown.ts";
import { ROOT, run } from "../support/process.ts";
import { temporaryFolder } from "../support/serving.ts";

/** Runs a command that must succeed, and returns its output. */
export async function succeed(cwd, ...words) {
  const { code, stdout, stderr } = await run(words, { cwd, env: { NO_COLOR: "1" } });
  assert.equal(code, 0, `${words.join(" ")}\n${stdout}\n${stderr}`);
  return stdout;
}

/** The block of a page that has `text`, so that a test does what the docs say. */
export function documented(page, language, text) {
  const block = codeBlocks(language).find((b) => b.page === page && b.code.includes(text));
  assert.ok(block, `${page} has no block with ${text}`);
  return block.code;
}

/** A folder that lasts for the test file, with a fresh clone that has the uncommitted work too. */
export async function createWorkspace() {
  const folder = temporaryFolder(), clone = `${folder.path}/nodeplug`;
  after(() => folder[Symbol.dispose]());
  const files = await succeed(ROOT, "git", "ls-files", "-z", "-co", "--exclude-standard");
  for (const file of files.split("\0").filter((file) => file && existsSync(`${ROOT}/${file}`))) {
    cpSync(`${ROOT}/${file}`, `${clone}/${file}`);
  }
  const author = ["-c", "user.name=Test", "-c", "user.email=test@example.com"];
  await succeed(clone, "git", "init");
  await succeed(clone, "git", "add", "--all");
  await succeed(clone, "git", ...author, "commit", "--no-gpg-sign", "--message=All");
  return {
    clone,
    /** Makes a project beside the clone, from one manifest and some of the checkout's files. */
    project(name, [manifest, text], sources) {
      const path = `${folder.path}/${name}`;
      mkdirSync(path);
      writeFileSync(`${path}/${manifest}`, text);
      for (const source of sources) cpSync(`${ROOT}/${source}`, `${path}/${basename(source)}`);
      return path;
    },
  };
}
