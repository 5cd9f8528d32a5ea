// The main script of an executable. Node's own code cache for an executable holds only what is
// compiled before anything runs, so this runs the bundle with a cache that was made after a
// rehearsal. Run as a plain script beside the program, it makes that cache.
const { Buffer, isAscii } = require("node:buffer");
const { readFileSync, writeFileSync } = require("node:fs");
const process = require("node:process");
const { getRawAsset, isSea } = require("node:sea");
const { Script } = require("node:vm");

const asset = (name) =>
  isSea() ? Buffer.from(getRawAsset(name)) : readFileSync(`${__dirname}/${name}`);
// Latin-1 is the cheaper to decode, but esbuild leaves UTF-8 in regular expressions.
const text = (bytes) => bytes.toString(isAscii(bytes) ? "latin1" : "utf8");
const script = new Script(text(asset("program")), {
  filename: "program",
  cachedData: isSea() ? asset("cache") : undefined,
});
if (!isSea()) {
  process.on("exit", () => writeFileSync(`${__dirname}/cache`, script.createCachedData()));
}
// With no arguments there is no rehearsal: a plugin would serve this host's kubelet for ever.
if (isSea() || process.argv.length > 2) script.runInThisContext()(require);
