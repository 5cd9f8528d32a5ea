// Installs the toolchain in a fresh clone, so that each npm script works with no step before it.
import { execFileSync } from "node:child_process";
import { existsSync } from "node:fs";

if (!existsSync("node_modules/.bin/tsx")) {
  const args = ["ci", "--include=dev", "--no-audit", "--no-fund", "--loglevel=error"];
  execFileSync("npm", args, { stdio: ["ignore", 2, 2] });
}
