import { readFileSync } from "node:fs";

export const readJson = (path) => JSON.parse(readFileSync(path, "utf8"));

/** The library's entry points, each with the name that it is imported by and its source file. */
export const ENTRIES = Object.entries(readJson("deno.json").exports)
  .map(([subpath, file]) => ({ subpath, name: `nodeplug${subpath.slice(1)}`, file }));
