// Reads what `nodeplug scan --json` printed on a node. It comes from another machine, and perhaps
// from another release, so nothing in it is taken on trust.

import * as v from "valibot";
import { loadConfig } from "../config/load.ts";
import { InputError, messageOf, printable } from "../core/errors.ts";
import type { Entry } from "./entry.ts";

/** The kinds by which scan selects hardware. */
export const KINDS = ["usb", "pci", "sysfs", "vfio", "mdev", "path", "bundle"] as const;

/** The command prints null for what is not set. */
const maybeText = v.pipe(v.nullish(v.string()), v.transform((text) => text ?? undefined));
const texts = v.array(v.string());
const values = v.union([v.string(), texts]);
const selector = v.record(v.string(), v.union([values, v.record(v.string(), values)]));
const selectors = v.optional(v.union([v.array(selector), selector]));

// Only the keys that scan writes are taken, in its order. A node's report ends up in every node's
// config, so it must not be able to add another key, such as `mounts`.
const config = v.pipe(
  v.strictObject({
    ...{ usb: selectors, pci: selectors, sysfs: selectors, vfio: selectors, mdev: selectors },
    path: v.optional(values),
    bundle: v.optional(values),
    exclude: v.optional(v.array(selector)),
    identity: v.optional(v.string()),
    allowNoIommu: v.optional(v.boolean()),
    nodes: v.optional(texts),
    containerPath: v.optional(v.union([v.string(), v.record(v.string(), v.string())])),
    with: v.optional(texts),
    count: v.optional(v.number()),
    udev: v.optional(v.boolean()),
  }),
  v.check((keys) => KINDS.filter((kind) => keys[kind]).length === 1, "it needs one kind"),
);

const part = v.object({
  bus: v.optional(maybeText),
  address: v.optional(maybeText),
  id: v.optional(maybeText),
  serial: v.optional(maybeText),
  label: v.optional(maybeText),
  driver: v.optional(maybeText),
  nodes: texts,
  // Release 0.2.0 has none.
  links: v.optional(texts),
});

const entry = v.pipe(
  v.object({
    status: v.picklist(["offered", "commented-out", "not-recognised"]),
    name: v.nullish(v.pipe(v.string(), v.regex(/^[a-z\d]([a-z\d-]{0,61}[a-z\d])?$/))),
    about: v.string(),
    reason: v.optional(maybeText),
    hardware: v.pipe(v.array(part), v.minLength(1)),
    shared: v.optional(texts, []),
    config: v.nullish(config),
  }),
  v.check(
    ({ status, name, config }) => name ? !!config : !config && status !== "offered",
    "a resource needs a name and a config",
  ),
  v.transform(({ name, config, ...rest }) => (
    { ...rest, name: name ?? undefined, config: config ?? undefined } as Entry
  )),
);

const report = v.object({ entries: v.array(entry) });

/** One node's scan. */
export interface Report {
  readonly entries: readonly Entry[];
}

/**
 * Checks the parsed output of `nodeplug scan --json`.
 *
 * @throws {InputError} With a reason of one line, in which there is no control character.
 */
export function readReport(value: unknown): Report {
  const result = v.safeParse(report, value, { abortEarly: true });
  if (!result.success) {
    const [issue] = result.issues;
    throw unusable(`${v.getDotPath(issue) ?? "the whole"}: ${issue.message}`);
  }
  const offered = result.output.entries.filter(({ status }) => status === "offered");
  const resources = Object.fromEntries(offered.map(({ name, config }) => [name, config]));
  if (Object.keys(resources).length < offered.length) throw unusable("a name is given twice");
  // One bad value would otherwise spoil the config of the whole cluster.
  try {
    const text = JSON.stringify({ domain: "example.com", resources });
    loadConfig({ file: { name: "", text }, env: {} });
  } catch (error) {
    throw unusable(messageOf(error).replace(/\n.*/s, ""));
  }
  return result.output;
}

function unusable(reason: string): InputError {
  return new InputError(`its scan cannot be used: ${printable(reason).slice(0, 160)}`);
}
