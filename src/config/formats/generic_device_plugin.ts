// Reads the flags, file and environment variables of squat/generic-device-plugin, and keeps its
// resource names and device IDs. To that plugin, null and zero both mean that a key is not set.
//
// Numbers are read as they were typed. An unquoted USB ID such as 2838 or 0403 is hex here, where
// that plugin's parser takes it for decimal or octal, and `count: 010` is 10.

import * as v from "valibot";
import { escapeGlob } from "../../core/glob.ts";
import { domainProblem, resourceNameProblem } from "../../core/names.ts";
import { MAX_IDS } from "../../core/protocol.ts";
import type { Group, GroupPath, Policy, ResourceSpec } from "../../model/spec.ts";
import { type Config, OTHER_PLUGIN, type Surroundings } from "../config.ts";
import { type Document, isMapping, type Place } from "../document.ts";
import * as field from "../fields.ts";
import { KEYS, reviewDevice, reviewFile } from "./generic_device_plugin_slips.ts";
import { ConfigError, shown } from "../problems.ts";

const DEFAULT_DOMAIN = "devic.es";
const NO_DOMAIN =
  `The config names no domain, so its resources are ${DEFAULT_DOMAIN}/…. Before its ` +
  "release 0.2.0, generic-device-plugin's default was squat.ai. If pods ask for squat.ai/… they " +
  `will stay Pending: add --domain squat.ai. Otherwise add --domain ${DEFAULT_DOMAIN}`;
const DEFAULT_LISTEN = ":8080";

const policy: Policy = {
  ...OTHER_PLUGIN,
  format: "generic-device-plugin",
  ids: "sha1",
  genericMetrics: true,
};

const { list, looseMapping, scalar } = field;

const orEmpty = (what: string, parse: (text: string) => string | undefined) =>
  v.nullish(scalar(what, (text) => text.trim() === "" ? "" : parse(text)));

const pathSchema = looseMapping({
  path: scalar("an absolute path", field.parsePattern),
  mountPath: v.nullish(field.text),
  type: v.nullish(field.text),
  permissions: orEmpty('letters from "rwm"', field.parsePermissions),
  readOnly: v.nullish(field.boolean),
  limit: v.nullish(field.wholeNumber(0, 2 ** 32)),
  optional: v.nullish(field.boolean),
});

// Five digits cannot be a hex ID, and in that plugin's file they work as a decimal number.
const usbId = orEmpty(
  "four hex digits",
  (text) => field.parseHexId(/^[1-6]\d{4}$/.test(text) ? Number(text).toString(16) : text),
);

const usbSchema = looseMapping({
  vendor: usbId,
  product: usbId,
  serial: v.nullish(field.text),
});

const groupSchema = v.pipe(
  looseMapping({
    count: v.nullish(field.wholeNumber(0, MAX_IDS)),
    paths: v.nullish(list(pathSchema)),
    usb: v.nullish(list(usbSchema)),
  }),
  v.check(({ paths, usb }) => !paths?.length || !usb?.length, "a group has paths or usb, not both"),
);

const deviceSchema = looseMapping({
  name: scalar(
    'two to 63 lower-case letters, digits and "-"',
    (text) => /^[a-z0-9][-a-z0-9]{0,61}[a-z0-9]$/.exec(text.trim())?.[0],
  ),
  groups: v.nullish(list(groupSchema)),
});

const setting = v.nullish(field.text);
const fileSchema = looseMapping({
  domain: setting,
  listen: setting,
  "log-level": setting,
  "plugin-directory": setting,
  devices: v.nullish(list(v.unknown())),
  device: v.nullish(list(v.unknown())),
});

const SPELLINGS = new Map(Object.values(KEYS).flat().map((key) => [key.toLowerCase(), key]));

/** A key's proper spelling, since the format ignores case. */
function spell(key: string): string {
  return SPELLINGS.get(key.toLowerCase()) ?? key;
}

/** Reads the file, if there is one, and the `--device` flags, which replace its list. */
export function readGeneric(
  file: Document | undefined,
  flags: readonly Document[],
  { domain: domainFlag, env }: Surroundings,
): Config {
  const root = file?.read(spell) ?? {};
  const top = file?.check(fileSchema, root);
  if (file && isMapping(root)) reviewFile(file, root);
  const named = domainFlag ?? (env.DOMAIN || top?.domain), domain = named || DEFAULT_DOMAIN;
  const problem = domainProblem(domain), message = `Cannot use ${shown(domain)}: ${problem}`;
  if (problem && env.DOMAIN) throw new ConfigError([{ where: "DOMAIN", message }]);
  if (problem) file?.refuse([root, "domain"], message);

  const listed = isMapping(root) ? root.devices ?? root.device : undefined;
  const entries: [Document, unknown, Place][] = flags.map((
    flag,
  ) => [flag, flag.read(spell), [null]]);
  if (file && flags.length === 0 && Array.isArray(listed)) {
    for (const [i, value] of listed.entries()) entries.push([file, value, [listed, i]]);
  }
  if (top && entries.length === 0) file?.refuse([root, "devices"], "At least one device is needed");

  const groups = new Map<string, Group[]>();
  for (const [document, value, place] of entries) {
    const device = document.check(deviceSchema, value, place);
    if (isMapping(value)) reviewDevice(document, value);
    const name = `${domain}/${device?.name}`;
    if (device === undefined || resourceNameProblem(name)) continue;
    if (groups.has(name)) document.warn([value, "name"], `${name} is given twice, and is pooled`);
    groups.set(name, [...groups.get(name) ?? [], ...(device.groups ?? []).map(toGroup)]);
  }
  return {
    resources: [...groups].map(([name, groups]): ResourceSpec => (
      { name, policy, source: { kind: "groups", groups } }
    )),
    caution: named ? undefined : NO_DOMAIN,
    settings: {
      listen: env.LISTEN || (top?.listen ?? DEFAULT_LISTEN),
      "log-level": env.LOG_LEVEL || top?.["log-level"] || undefined,
      "plugin-directory": env.PLUGIN_DIRECTORY || top?.["plugin-directory"] || undefined,
    },
  };
}

function toGroup({ count, paths, usb }: v.InferOutput<typeof groupSchema>): Group {
  return {
    count: count || 1,
    paths: (paths ?? []).map((path): GroupPath => ({
      pattern: path.path,
      mountPath: path.mountPath?.trim() ?? "",
      type: (path.type || "Device") === "Device"
        ? "device"
        : path.type === "Mount"
        ? "mount"
        : "none",
      permissions: path.permissions || "mrw",
      readOnly: path.readOnly ?? false,
      limit: path.limit || 1,
      optional: path.optional ?? false,
    })),
    usb: (usb ?? []).map(({ vendor, product, serial }) => (
      {
        vendor: [vendor || "0000"],
        product: [product || "0000"],
        serial: serial ? [escapeGlob(serial.trim() || serial)] : undefined,
      }
    )),
  };
}
