// Prints a scan, as a config or as JSON. The config serves as it is, and any resource in it also
// serves once it is uncommented. A device chooses its own name and serial, so all such text is
// quoted or escaped, and can never become a key.

import { printable, quote } from "../core/errors.ts";
import { whereToOpen } from "./advice.ts";
import { describe } from "./description.ts";
import type { Entry, Keys, Value } from "./entry.ts";

export const DOMAIN = "nodeplug.local";
export const WIDTH = 100;
export const NO_RESOURCES = "resources: {} # Remove the braces when you add one.";
const HEADER = [
  "# This host's devices, as a nodeplug config. Rename or delete whatever you like, then:",
  "#   nodeplug explain --config config.yaml    shows what pods would get, and how they ask",
  "#   nodeplug serve --config config.yaml      offers it to the kubelet",
  `domain: ${DOMAIN}`,
];

/** The text of a config. What is not offered is in comments. */
export function toYaml(entries: readonly Entry[]): string {
  const isEmpty = !entries.some(({ status }) => status === "offered");
  const list = (heading: string, status: Entry["status"]): string[] => {
    const lines = entries.filter((entry) => !entry.name && entry.status === status).flatMap((e) => {
      const reason = status === "not-recognised" ? "" : `, since ${e.reason}`;
      return wrap(`${e.about}${reason}: ${describe(e)}`, "# - ", "#   ");
    });
    return lines.length > 0 ? ["", heading, ...lines] : [];
  };
  return [
    ...HEADER,
    isEmpty ? NO_RESOURCES : "resources:",
    ...entries.flatMap(resource),
    ...list("# Left out:", "commented-out"),
    ...list("# Not recognised:", "not-recognised"),
  ].join("\n");
}

/** What `--json` prints. Every key is there for every entry. */
export function toJson(entries: readonly Entry[]): unknown {
  return {
    domain: DOMAIN,
    entries: entries.map(({ status, name, about, reason, hardware, config, shared = [] }) => ({
      status,
      name,
      about,
      reason,
      hardware: hardware.map(({ bus, address, id, serial, label, driver, nodes, links = [] }) => (
        { bus, address, id, serial, label, driver, nodes, links }
      )),
      shared,
      // This drops the keys that are not set, which a config may not have as null.
      config: config && JSON.parse(JSON.stringify(config)),
    })),
  };
}

function resource(entry: Entry): string[] {
  const { name, about, reason, config } = entry;
  if (name === undefined || config === undefined) return [];
  const lines = [`${scalar(name)}:`, ...pairs(config).map((pair) => `  ${pair}`)];
  return [
    "",
    ...wrap(`${about}: ${describe(entry)}`, "  # ", "  # "),
    ...whereToOpen(entry).map((line) => `  # ${line}`),
    ...reason ? wrap(whyCommentedOut(entry), "  # ", "  # ") : [],
    ...lines.map((line) => `  ${reason ? "# " : ""}${line}`),
  ];
}

/** The sentence for a resource that is not offered, without its full stop. */
export function whyCommentedOut({ status, reason }: Entry): string {
  const what = status === "not-recognised" ? "Not recognised, and commented out" : "Commented out";
  return `${what}, since ${reason}`;
}

/**
 * A sentence as a comment. It breaks only after a comma, so that no line of a device's text can
 * look like a key.
 */
export function wrap(text: string, first: string, later: string): string[] {
  const lines: string[] = [];
  for (const piece of printable(`${text}.`).split(/(?<=[,;]) +/)) {
    const last = lines.at(-1);
    if (last && last.length + piece.length < WIDTH) lines[lines.length - 1] += ` ${piece}`;
    else lines.push((last ? later : first) + piece);
  }
  return lines;
}

/** A line for each key that is set. */
export function pairs(keys: Keys): string[] {
  return Object.entries(keys)
    .flatMap(([key, value]) => value === undefined ? [] : `${scalar(key)}: ${flow(value)}`);
}

/** A value on one line. */
export function flow(value: Value): string {
  if (typeof value !== "object") return typeof value === "string" ? scalar(value) : String(value);
  if (Array.isArray(value)) return `[${value.map(flow).join(", ")}]`;
  return `{ ${pairs(value as Keys).join(", ")} }`;
}

/** Quotes whatever another YAML reader, such as Helm, could take for something other than text. */
export function scalar(text: string): string {
  const plain = /^[A-Za-z/][\w/.-]*$/.test(text) &&
    !/^(null|true|false|yes|no|on|off|y|n|e\d+)$/i.test(text);
  return plain ? text : quote(text);
}
