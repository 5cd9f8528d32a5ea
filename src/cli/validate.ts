// `nodeplug validate`: checks configs with no hardware, so it suits CI. Each resource is checked,
// whatever its `onNodes`. Only a node can show that a config matches too many devices.

import process from "node:process";
import { counted } from "../core/counting.ts";
import { warningsOf } from "../config/config.ts";
import { findShadows } from "../config/shadows.ts";
import { InputError } from "../core/errors.ts";
import { complain, messageLines } from "../terminal/messages.ts";
import { paint } from "../terminal/paint.ts";
import { type Command, UsageError } from "./command.ts";
import { DAEMON_FLAGS } from "./flags.ts";
import { print } from "./output.ts";
import { findConfig } from "./setup.ts";

const FLAGS = { strict: { help: "Makes a warning fail too" }, ...DAEMON_FLAGS } as const;

export const validate: Command<typeof FLAGS> = {
  usage: "validate [FLAGS] [FILE...]",
  about:
    "Checks configs in any format, for every node, and finds resources that shadow each other. " +
    'It looks at no hardware. "-" is standard input. With no FILE, it checks what serve would ' +
    "read with the same flags.",
  examples: ["validate config.yaml", "validate --strict - < config.yaml"],
  flags: FLAGS,
  maxArguments: Infinity,
  async run({ flags, rest, program }) {
    if (rest.includes("")) throw new UsageError("A file's name is empty");
    const files = [...flags.config ? [flags.config] : [], ...rest];
    let code = 0;
    for (const file of files.length > 0 ? files : [""]) {
      const source = findConfig({ ...flags, config: file }, { program, anyNode: true });
      try {
        const config = await source.load(source.read());
        const warnings = [...warningsOf(config), ...findShadows(config)];
        const { length } = config.rules?.list ?? config.resources;
        const what = counted(length, config.rules ? "pattern" : "resource");
        print(
          ...warnings.flatMap((text) => messageLines(`Warning: ${text}`, process.stdout)).map((
            line,
          ) => paint(line, "yellow")),
          paint(`${source.path ?? "The config"} is valid, with ${what}`),
        );
        if (flags.strict && warnings.length > 0) code = 1;
      } catch (error) {
        if (!(error instanceof InputError)) throw error;
        const { message } = error, isNamed = message.includes(file);
        complain(`${isNamed ? "" : `${paint(file)}: `}${message}`);
        code = 1;
      }
    }
    return code;
  },
};
