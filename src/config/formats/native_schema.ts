// The shape of nodeplug's own format: each key, its validator and its line of help for editors.
// config.schema.json is generated from this file by `npm run generate`.

import * as v from "valibot";
import { attempt } from "../../core/errors.ts";
import { parseGlob } from "../../core/glob.ts";
import { domainProblem } from "../../core/names.ts";
import { normalize } from "../../core/paths.ts";
import { MAX_IDS } from "../../core/protocol.ts";
import { isMapping } from "../document.ts";
import * as field from "../fields.ts";
import { shown } from "../problems.ts";
import { parseTextGlob, SELECTORS } from "./native_selectors.ts";

const { either, isDnsName, key, mapping, oneOrMore, scalar, shellClasses, TEXT_OR_NUMBER } = field;

const pattern = scalar("an absolute path", (text) => {
  if (/\{[^{},]*,|\*\*/.test(text)) {
    throw new Error("a glob has *, ? and [a-z], but no braces or **; use a list of paths");
  }
  return field.parsePattern(shellClasses(text));
});

const plainPath = scalar(
  "an absolute path",
  (text) => field.parsePath(text) && normalize(text.trim()),
);

const containerPath = scalar("an absolute path", (typed) => {
  const text = typed.trim();
  const unknown = /\{(?!(index|name|target)\})[^/]*/.exec(text)?.[0];
  if (unknown) throw new Error(`${shown(unknown)} is not {index}, {name} or {target}`);
  if (text === "{target}") return text;
  return field.parsePath(text) && normalize(text).replace(/\/?$/, text.endsWith("/") ? "/" : "");
});

const pathKeys = {
  path: pattern,
  containerPath: key(containerPath, "Where the container sees it"),
  permissions: key(field.permissions, "Letters from rwm"),
};

/** A path, or a mapping that has one. */
function pathOr<T extends { path: string }>(
  path: field.Field<string>,
  long: field.Field<T>,
): field.Field<T> {
  return either(isMapping, long, v.pipe(path, v.transform((path) => ({ path }) as T)));
}

const bundleEntry = pathOr(
  pattern,
  mapping({ ...pathKeys, optional: key(field.boolean, "The device can do without it") }),
);

const NODE = "a device file's kind, role or name";

/**
 * An entry of `nodes`, or a key of `containerPath`. A device file's name may have /dev/ before it.
 */
export function parseNodeEntry(text: string): string | undefined {
  const entry = parseTextGlob(text)?.replace(/^\/dev\//, "");
  return entry === "" || entry?.startsWith("/") || /\s/.test(entry ?? "") ? undefined : entry;
}

const byNode = field.record(
  (entry) => attempt(() => parseNodeEntry(entry)) ? undefined : NODE,
  containerPath,
  "a mapping of device files to paths",
);

/** What `exclude` holds, for each kind that takes it. */
export const EXCLUSIONS = { ...SELECTORS, path: oneOrMore(pattern) } as const;

// `exclude` is checked later, once the resource's kind is known. The JSON Schema is made with no
// input, and shows every shape.
const exclude = v.lazy((input) =>
  input === undefined
    ? v.union((["path", "usb", "pci", "sysfs", "mdev"] as const).map((kind) => EXCLUSIONS[kind]))
    : v.unknown()
);

const owner = scalar('numbers such as "1000:1000"', (text) => {
  const [, uid, gid] = /^(\d{1,9})(?::(\d{1,9}))?$/.exec(text.trim()) ?? [];
  return uid === undefined ? undefined : { uid: +uid, ...gid !== undefined && { gid: +gid } };
}, TEXT_OR_NUMBER);

const mode = scalar('an octal mode such as "0660"', (text) => {
  const digits = /^(?:0o?)?([0-7]{3})$/.exec(text.trim())?.[1];
  return digits === undefined ? undefined : parseInt(digits, 8);
}, TEXT_OR_NUMBER);

const env = field.record(
  (name) => /^[A-Za-z_][\w.-]*$/.test(name) ? undefined : "a variable's name",
  v.pipe(field.text, v.excludes("\0", "a variable cannot hold a NUL")),
  "a mapping of names to values",
);

const UNITS: Readonly<Record<string, number>> = { s: 1000, m: 60_000, h: 3_600_000 };

/**
 * A time as Kubernetes writes it, turned into milliseconds. A bare number could be in any unit, and
 * is refused.
 */
const duration = scalar('a time with its unit, such as "60s", "5m" or "1h30m"', (typed) => {
  const text = typed.trim().toLowerCase();
  if (!/^(\d{1,6}(\.\d{1,3})? ?[smh] ?){1,3}$/.test(text)) return undefined;
  const ms = [...text.matchAll(/([\d.]+) ?([smh])/g)]
    .reduce((sum, [, number, unit = ""]) => sum + Number(number) * (UNITS[unit] ?? 0), 0);
  if (ms < 1000) throw new Error("it must be at least 1s; leave the key out to remove no pod");
  return Math.round(ms);
});

const nodeName = scalar("a node's name, or a glob", (text) => {
  const [, not = "", typed = ""] = /^(!?)\s*(.*)$/s.exec(text.trim().toLowerCase()) ?? [];
  const glob = shellClasses(typed);
  const isOneName = glob.length <= 253 && parseGlob(glob).length === 1;
  return isOneName ? not + glob.replaceAll("/", "") : undefined;
}, TEXT_OR_NUMBER);

const resourceEntries = {
  path: key(oneOrMore(pathOr(pattern, mapping(pathKeys))), "Each match is one device"),
  bundle: key(oneOrMore(bundleEntry), "These paths together are one device"),
  usb: key(SELECTORS.usb, "Each matching USB device, with its own device files, is one device"),
  hub: key(SELECTORS.hub, "Each matching USB hub, with all that is behind it, is one device"),
  pci: key(
    SELECTORS.pci,
    "Each matching PCI function, with its driver's device files, is one device",
  ),
  sysfs: key(
    SELECTORS.sysfs,
    "Each matching device, with the device files at or below it, is one device",
  ),
  vfio: key(SELECTORS.vfio, "Each IOMMU group with a matching PCI function is one device"),
  mdev: key(SELECTORS.mdev, "Each matching mediated device is one device"),
  exclude: key(exclude, "Selectors of the resource's kind, or globs for path, that are left out"),
  nodes: key(
    oneOrMore(scalar(NODE, parseNodeEntry)),
    "Which device files to give, each by its kind, its role or a glob of its name",
  ),
  with: key(
    either(Array.isArray, field.list(bundleEntry), v.pipe(bundleEntry, v.transform((e) => [e]))),
    "Paths that come with each device, and that all of them share",
  ),
  count: key(field.wholeNumber(1, MAX_IDS), "How many containers may share one device"),
  sharing: key(field.choice("spread", "pack"), "Where one container's shares go"),
  permissions: key(field.permissions, "Letters from rwm. The default is rw"),
  containerPath: key(
    either(isMapping, byNode, containerPath),
    "Where the container sees it: a path, or a mapping from each device file to its path",
  ),
  identity: key(field.choice("serial", "port"), "What a USB device or hub is known by"),
  allowNoIommu: key(field.boolean, "Offer VFIO groups that no IOMMU confines"),
  mounts: key(
    field.list(pathOr(
      plainPath,
      mapping({
        path: plainPath,
        containerPath: key(plainPath, "Where the container sees it"),
        readOnly: key(field.boolean, "The default is false"),
      }),
    )),
    "Host files and directories that come with each device",
  ),
  env: key(env, "Variables that come with each device"),
  cdi: key(
    field.boolean,
    "true delivers through CDI alone, and false never does. Unset, usb, hub, pci, sysfs, udev, owner and mode use both ways",
  ),
  owner: key(owner, "The files' uid:gid in the container. The runtime must have CDI on"),
  mode: key(mode, "The files' mode in the container. The runtime must have CDI on"),
  follow: key(
    field.boolean,
    "Carry a replug into running containers. nodeplug must have been given the privileges",
  ),
  udev: key(
    field.boolean,
    "Also give the kernel's names, udev's links and /run/udev, and with follow udev's events",
  ),
  dra: key(field.boolean, "Serve it through Dynamic Resource Allocation, not as a device plugin"),
  evictAfter: key(duration, "Remove a pod whose device has been away for this long, such as 60s"),
  onNodes: key(
    oneOrMore(nodeName),
    'Serve it only where NODE_NAME matches. "!name" leaves nodes out',
  ),
};

/** One entry under `resources` or one of its variants, and the keys that it may have. */
export const resourceSchema = mapping(resourceEntries);
export const RESOURCE_KEYS: readonly string[] = Object.keys(resourceEntries);

/** A domain for resource names. */
export const domain: field.Field<string> = scalar("a domain", (text) => {
  const problem = domainProblem(text.trim());
  if (problem) throw new Error(`cannot use ${shown(text)}: ${problem}`);
  return text.trim();
});

/** A DRA driver's name. */
export const driver: field.Field<string> = scalar("a DNS name of up to 63 characters", (typed) => {
  const text = typed.trim().toLowerCase();
  return text.length <= 63 && isDnsName(text) ? text : undefined;
});

/** The whole file, given what its resources are checked by. */
export function fileSchema<T>(resources: field.Field<T>) {
  return mapping({
    $schema: key(field.text, "For editors"),
    domain: key(domain, "Goes before each resource name that has no domain of its own"),
    driver: key(driver, "The DRA driver's name. A second installation on a node needs its own"),
    resources,
  }, field.EXTENSION_KEY);
}

export type Resource = v.InferOutput<typeof resourceSchema>;
