import process from "node:process";
import { silentLogger } from "../core/logger.ts";
import { cleanNode } from "../daemon/clean.ts";
import type { Command } from "./command.ts";
import { paint, print } from "./output.ts";
import { daemonOptions, PLACE_FLAGS } from "./setup.ts";

const FLAGS = {
  ...PLACE_FLAGS,
  force: { help: "Cleans even if a pod may hold a device" },
} as const;

export const clean: Command<typeof FLAGS> = {
  usage: "clean [FLAGS]",
  about:
    "Removes nodeplug's files from this node. It refuses while a daemon runs, or while a pod\n" +
    "may hold one of its devices.",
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
