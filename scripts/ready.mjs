// Installs the toolchain in a fresh clone, so that each npm script works with no step before it.
import { execFileSync } from "node:child_process";
import { existsSync } from "node:fs";

if (!existsSync("node_modules/.bin/tsx")) {
  const args = ["ci", "--include=dev", "--no-audit", "--no-fund", "--loglevel=error"];
  // npm hands the flags of `npm pack --dry-run` or `npm install --global` down to this command.
  args.push("--dry-run=false", "--global=false");
  execFileSync("npm", args, { stdio: ["ignore", 2, 2] });
}
