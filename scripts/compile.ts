// Makes build/nodeplug: the Node that runs this script, with the bundled program inside it.
import { build } from "esbuild";
import { execFileSync } from "node:child_process";
import {
  chmodSync,
  copyFileSync,
  mkdirSync,
  readFileSync,
  renameSync,
  writeFileSync,
} from "node:fs";
import process from "node:process";

const FUSE = "NODE_SEA_FUSE_fce680ab2cc467b6e072b8b5df1996b2";

mkdirSync("build", { recursive: true });
await build({
  entryPoints: ["src/cli/main.ts"],
  outfile: "build/nodeplug.cjs",
  bundle: true,
  platform: "node",
  format: "cjs",
  target: "node20",
  // A single executable has require, but no import().
  supported: { "dynamic-import": false },
  // The source stays in memory for as long as the daemon runs.
  minify: true,
  // grpc-js loads it only for its debugging services.
  external: ["@grpc/proto-loader"],
  logLevel: "warning",
});

if (!readFileSync(process.execPath).includes(FUSE)) {
  console.error(
    `${process.execPath} cannot carry a program, as it keeps Node in a shared library. Use a build ` +
      "from nodejs.org, or run build/nodeplug.cjs with this one.",
  );
  process.exit(3);
}

const bundle = readFileSync("build/nodeplug.cjs", "utf8").replace(/^#!.*/, "");
writeFileSync("build/program", `(function (require) {${bundle}\n})`);
writeFileSync(
  "build/sea.json",
  JSON.stringify({
    main: "scripts/bootstrap.cjs",
    assets: { program: "build/program", cache: "build/cache" },
    output: "build/sea.blob",
    disableExperimentalSEAWarning: true,
  }),
);
const quiet = { stdio: ["ignore", "ignore", "pipe"] } satisfies Parameters<typeof execFileSync>[2];
execFileSync(process.execPath, ["scripts/bootstrap.cjs", "demo"], quiet);
execFileSync(process.execPath, ["--experimental-sea-config", "build/sea.json"], quiet);
// A copy that is running cannot be written to, but it can be replaced.
copyFileSync(process.execPath, "build/nodeplug.new");
chmodSync("build/nodeplug.new", 0o755);
const inject = ["build/nodeplug.new", "NODE_SEA_BLOB", "build/sea.blob", "--sentinel-fuse", FUSE];
execFileSync("node_modules/.bin/postject", inject, quiet);
renameSync("build/nodeplug.new", "build/nodeplug");
console.log("Made build/nodeplug");
