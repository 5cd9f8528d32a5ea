import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { ENTRIES } from "../support/entries.ts";
import { PAGES } from "../support/markdown.ts";
import { run, RUNTIMES } from "../support/process.ts";
import { assertRuns } from "./programs.ts";

/** What Deno reads from a module. Unlike an import, it sees types and comments. */
async function describe(file) {
  const [deno] = RUNTIMES.deno;
  const { code, stdout, stderr } = await run([deno, "doc", "--json", file]);
  assert.equal(code, 0, stderr);
  return Object.values(JSON.parse(stdout).nodes)[0];
}

// Only code counts, since prose has words such as "Status" and "Pod" by chance.
const NAMED = new Set(
  PAGES.filter((page) => page.startsWith("docs/"))
    .flatMap((page) => readFileSync(page, "utf8").match(/^```[^]*?^```$|`[^`]+`/gm) ?? [])
    .filter((code) => !code.startsWith("```") || code.startsWith("```ts\n"))
    .flatMap((code) => code.replace(/\/\/ .*|\/\*\*.*/g, "").match(/\w+/g) ?? []),
);

for (const { name, file } of ENTRIES) {
  test(`${name} has an example that uses it, and runs on Node and Deno`, async () => {
    const tags = (await describe(file)).module_doc?.tags ?? [];
    const examples = tags.filter(({ kind }) => kind === "example")
      .flatMap(({ doc }) => [...doc.matchAll(/^```ts\n([^]*?)^```$/gm)].map((match) => match[1]));
    assert.ok(examples.some((code) => code.includes(`from "${name}";`)), `${file} has none`);
    for (const code of examples) await assertRuns(code, `The example in ${file}`);
  });

  test(`every export of ${name} is named in the docs`, async () => {
    const exported = (await describe(file)).symbols.map((symbol) => symbol.name);
    const values = Object.keys(await import(`../../${file}`));
    assert.deepEqual(values.filter((value) => !exported.includes(value)), [], "Deno missed these");
    assert.deepEqual(exported.filter((symbol) => !NAMED.has(symbol)), []);
  });
}
