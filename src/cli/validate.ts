import process from "node:process";
import { warningsOf } from "../config/config.ts";
import { findShadows } from "../config/shadows.ts";
import { InputError } from "../core/errors.ts";
import { type Command, UsageError } from "./command.ts";
import { paint, print } from "./output.ts";
import { DAEMON_FLAGS, findConfig } from "./setup.ts";

const FLAGS = { strict: { help: "Makes a warning fail too" }, ...DAEMON_FLAGS } as const;

export const validate: Command<typeof FLAGS> = {
  usage: "validate [FLAGS] [FILE...]",
  about:
    "Checks configs in any format, for every node, and finds resources that shadow each other.\n" +
    'It looks at no hardware. "-" is standard input. With no FILE, it checks what serve would\n' +
    "read with the same flags.",
  flags: FLAGS,
  takesFiles: true,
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
        const what = `${length} ${config.rules ? "pattern" : "resource"}${length === 1 ? "" : "s"}`;
        print(
          ...warnings.map((text) => paint(`Warning: ${text}`, "yellow")),
          paint(`${source.path ?? "The config"} is valid, with ${what}`),
        );
        if (flags.strict && warnings.length > 0) code = 1;
      } catch (error) {
        if (!(error instanceof InputError)) throw error;
        const { message } = error, isNamed = message.includes(file);
        process.stderr.write(`${isNamed ? "" : `${paint(file)}: `}${message}\n`);
        code = 1;
      }
    }
    return code;
  },
};
