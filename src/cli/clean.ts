// `nodeplug clean`: removes nodeplug's files from this node, and prints their paths.

import process from "node:process";
import { silentLogger } from "../core/logger.ts";
import { cleanNode } from "../daemon/clean.ts";
import { paint } from "../terminal/paint.ts";
import type { Command } from "./command.ts";
import { PLACE_FLAGS } from "./flags.ts";
import { print } from "./output.ts";
import { daemonOptions } from "./setup.ts";

const FLAGS = {
  force: { help: "Cleans even if a pod may hold a device" },
  ...PLACE_FLAGS,
} as const;

export const clean: Command<typeof FLAGS> = {
  usage: "clean [FLAGS]",
  about:
    "Removes nodeplug's files from this node. It refuses while a daemon runs, or while a pod " +
    "may hold one of its devices.",
  examples: ["clean"],
  flags: FLAGS,
  async run({ flags, signal }) {
    const removed = await cleanNode({
      ...daemonOptions(flags, silentLogger),
      force: flags.force === true,
      signal,
      onWait: (ms) =>
        process.stderr.write(`The kubelet lists no holder. Asking again in ${ms / 1000} s\n`),
    });
    print(
      ...removed.length > 0
        ? removed.map((path) => paint(`Removed ${path}`))
        : ["There is nothing to remove"],
    );
    return 0;
  },
};
