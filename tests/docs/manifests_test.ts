import assert from "node:assert/strict";
import { test } from "node:test";
import { ENTRIES, readJson } from "../support/entries.ts";

const npm = readJson("package.json"), deno = readJson("deno.json");
const imports = Object.entries(deno.imports);

test("deno.json has the version and the dependencies of package.json", () => {
  assert.equal(deno.version, npm.version);
  // Of the development ones, it needs only those that tests import.
  const expected = Object.entries(npm.devDependencies).filter(([name]) => name in deno.imports)
    .concat(Object.entries(npm.dependencies))
    .map(([name, version]) => [name, `npm:${name}@${version}`]);
  assert.deepEqual(
    Object.fromEntries(imports.filter(([, target]) => !target.startsWith("./"))),
    Object.fromEntries(expected),
  );
});

test("npm, Deno and the type checker have the same entry points", () => {
  const each = (pair) => Object.fromEntries(ENTRIES.map(pair));
  const built = (file, ending) => file.replace(/^\.\/(.*)\.ts$/, `./dist/$1${ending}`);
  assert.deepEqual(
    Object.fromEntries(Object.entries(npm.exports).filter(([path]) => !path.endsWith(".json"))),
    each(({ subpath, file }) => [subpath, {
      types: built(file, ".d.ts"),
      default: built(file, ".js"),
    }]),
  );
  assert.deepEqual(
    Object.fromEntries(imports.filter(([, target]) => target.startsWith("./"))),
    each(({ name, file }) => [name, file]),
  );
  assert.deepEqual(
    readJson("tsconfig.json").compilerOptions.paths,
    each(({ name, file }) => [name, [file]]),
  );
});
