import { printable, quote } from "../core/errors.ts";
import type { Host } from "../host/host.ts";
import type { Miss } from "../model/hardware.ts";
import { suggest, type Suggestion } from "../daemon/suggestions.ts";
import type { Command } from "./command.ts";
import { print } from "./output.ts";
import { HOST_FLAGS, hostOf } from "./setup.ts";

const HEADER = [
  "# This host's devices, as a nodeplug config. Rename or delete whatever you like, then:",
  "#   nodeplug explain --config config.yaml    shows what pods would get, and how they ask",
  "#   nodeplug serve --config config.yaml      offers it to the kubelet",
  "domain: nodeplug.local",
];

export const scan: Command<typeof HOST_FLAGS> = {
  usage: "scan [FLAGS] > config.yaml",
  about: "Prints a config for this host's devices. What is risky to hand out is commented out.",
  flags: HOST_FLAGS,
  async run({ flags }) {
    print(await configFor(hostOf(flags)));
    return 0;
  },
};

/** The text of a config for the host. */
export async function configFor(host: Host): Promise<string> {
  const misses: Miss[] = [];
  const suggestions = await suggest(host, misses).finally(() => host.close());
  const names = new Set<string>();
  const safe = suggestions.filter(({ risk }) => !risk);
  return [
    ...HEADER,
    safe.length > 0 ? "resources:" : "resources: {} # Remove the braces when you add one.",
    ...[...safe, ...suggestions.filter(({ risk }) => risk)]
      .flatMap((suggestion) => render(suggestion, uniqueName(suggestion.name, names))),
    ...misses.map(({ subject, reason }) => printable(`# Left out: ${subject}: ${reason}`)),
  ].join("\n");
}

function uniqueName(wish: string, taken: Set<string>): string {
  const words = wish.toLowerCase().match(/[a-z0-9]+/g) ?? ["device"];
  const stem = words.join("-").slice(0, 32).replace(/-$/, "");
  let name = stem;
  for (let n = 2; taken.has(name); n++) name = `${stem}-${n}`;
  taken.add(name);
  return name;
}

function render({ about, keys, ttys = 0, risk }: Suggestion, name: string): string[] {
  // A name of its own under /dev/serial cannot be one that a container has already.
  const tty = `/dev/serial/${name}${ttys > 1 ? "-{index}" : ""}`;
  const entries = Object.entries({ ...keys, ...ttys > 0 && { containerPath: { tty } } });
  const lines = [`${scalar(name)}:`, ...entries.map(([key, value]) => `  ${key}: ${flow(value)}`)];
  return [
    "",
    `  # ${printable(about)}`,
    ...risk ? [`  # Commented out, since ${risk}.`] : [],
    ...lines.map((line) => `  ${risk ? "# " : ""}${line}`),
  ];
}

function flow(value: Suggestion["keys"][string]): string {
  if (typeof value === "number") return String(value);
  if (typeof value === "string") return scalar(value);
  return `{ ${Object.entries(value).map(([key, text]) => `${key}: ${scalar(text)}`).join(", ")} }`;
}

/** Quotes whatever another YAML reader, such as Helm, could take for something other than text. */
function scalar(text: string): string {
  const plain = /^[A-Za-z/][\w/.-]*$/.test(text) &&
    !/^(null|true|false|yes|no|on|off|y|n)$/i.test(text);
  return plain ? text : quote(text);
}
