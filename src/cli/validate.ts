import process from "node:process";
import { warningsOf } from "../config/config.ts";
import { loadAnyConfig } from "../config/load.ts";
import { findShadows } from "../config/shadows.ts";
import { InputError } from "../core/errors.ts";
import { type Command, UsageError } from "./command.ts";
import { readConfigText } from "./config_file.ts";
import { paint, print } from "./output.ts";

const FLAGS = {
  domain: { value: "DOMAIN", help: "Replaces the config's domain" },
  strict: { help: "Makes a warning fail too" },
} as const;

export const validate: Command<typeof FLAGS> = {
  usage: "validate [FLAGS] FILE...",
  about:
    "Checks configs in any format, for every node, and finds resources that shadow each other.\n" +
    'It looks at no hardware. "-" is standard input.',
  flags: FLAGS,
  takesFiles: true,
  async run({ flags: { domain, strict }, rest: files }) {
    if (files.length === 0) throw new UsageError("validate needs a FILE");
    let code = 0;
    for (const name of files) {
      try {
        const file = { name, text: readConfigText(name) };
        const config = await loadAnyConfig({ file, domain, env: process.env, anyNode: true });
        const warnings = [...warningsOf(config), ...findShadows(config)];
        const { length } = config.rules?.list ?? config.resources;
        const what = `${length} ${config.rules ? "pattern" : "resource"}${length === 1 ? "" : "s"}`;
        print(
          ...warnings.map((text) => paint(`Warning: ${text}`, "yellow")),
          paint(`${name} is valid, with ${what}`),
        );
        if (strict && warnings.length > 0) code = 1;
      } catch (error) {
        if (!(error instanceof InputError)) throw error;
        const { message } = error;
        process.stderr.write(`${message.includes(name) ? "" : `${paint(name)}: `}${message}\n`);
        code = 1;
      }
    }
    return code;
  },
};
