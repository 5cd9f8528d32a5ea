// `nodeplug scan`: prints a config for this host's devices. It opens no device.

import { toJson, toYaml } from "../scan/render.ts";
import { survey } from "../scan/survey.ts";
import type { Command } from "./command.ts";
import { HOST_FLAGS } from "./flags.ts";
import { JSON_FLAGS, print, printJson, wantsJson } from "./output.ts";
import { hostOf } from "./setup.ts";

const FLAGS = { ...JSON_FLAGS, ...HOST_FLAGS } as const;

export const scan: Command<typeof FLAGS> = {
  usage: "scan [FLAGS]",
  about: "Prints a config for this host's devices. What the host may rely on is commented out, " +
    "and the rest of its hardware is listed.",
  examples: ["scan > config.yaml"],
  flags: FLAGS,
  async run({ flags }) {
    const isJson = wantsJson(flags), entries = await survey(hostOf(flags));
    if (isJson) await printJson(toJson(entries));
    else print(toYaml(entries));
    return 0;
  },
};
