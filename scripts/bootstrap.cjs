// The main script of build/nodeplug. Node's own code cache for an executable holds only what is
// compiled before anything runs, so this runs the bundle with a cache that was made after a
// rehearsal. Run as a plain script, it is that rehearsal.
const { Buffer } = require("node:buffer");
const { readFileSync, writeFileSync } = require("node:fs");
const process = require("node:process");
const { getRawAsset, isSea } = require("node:sea");
const { Script } = require("node:vm");

const asset = (name) => isSea() ? Buffer.from(getRawAsset(name)) : readFileSync(`build/${name}`);
const script = new Script(asset("program").toString("latin1"), {
  filename: "nodeplug",
  cachedData: isSea() ? asset("cache") : undefined,
});
if (!isSea()) process.on("exit", () => writeFileSync("build/cache", script.createCachedData()));
script.runInThisContext()(require);
