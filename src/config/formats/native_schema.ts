import * as v from "valibot";
import { parseGlob } from "../../core/glob.ts";
import { domainProblem } from "../../core/names.ts";
import { normalize } from "../../core/paths.ts";
import { MAX_IDS } from "../../core/protocol.ts";
import { NODE_KINDS, type NodeKind } from "../../model/spec.ts";
import { isMapping } from "../document.ts";
import * as field from "../fields.ts";
import { shown } from "../problems.ts";

// The shape of nodeplug's own format. config.schema.json is generated from it.

const { either, mapping, oneOrMore, scalar, TEXT_OR_NUMBER } = field;

/** A key that may be left out, with its line of help for editors. */
function key<T>(schema: field.Field<T>, help: string): v.OptionalSchema<field.Field<T>, undefined> {
  return v.optional(v.pipe(schema, v.description(help)));
}

function selector<T extends object>(schema: field.Field<T>): field.Field<T[]> {
  const message = "an empty selector would match every device";
  return oneOrMore(v.pipe(schema, v.check((keys) => Object.keys(keys).length > 0, message)));
}

const shellClasses = (glob: string): string => glob.replaceAll("[!", "[^");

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

const address = scalar("a PCI address such as 0000:41:00.0", (text) => {
  const match = /^([\da-f]{4,8}:)?([\da-f]{2}:[\da-f]{2}\.[0-7])$/.exec(text.trim().toLowerCase());
  return match ? `${match[1] ?? "0000:"}${match[2]}` : undefined;
});

const usb = mapping({
  vendor: key(field.hexId, "The vendor ID, in hex"),
  product: key(field.hexId, "The product ID, in hex"),
  serial: key(field.word, "The serial number"),
  port: key(
    scalar(
      "a port such as 1-3.1 or 0000:00:14.0-usbv2-3.1",
      (text) => /^(\d+-|\S+-usbv[23]-)?\d+(\.\d+)*$/.exec(text.trim())?.[0],
      TEXT_OR_NUMBER,
    ),
    "Where it is plugged in, as nodeplug scan prints it",
  ),
});

const vfio = mapping({
  vendor: key(field.hexId, "The vendor ID, in hex"),
  device: key(field.hexId, "The device ID, in hex"),
  class: key(
    scalar(
      "two, four or six hex digits",
      (text) => /^(?:0x)?((?:[\da-f]{2}){1,3})$/.exec(text.trim().toLowerCase())?.[1],
      TEXT_OR_NUMBER,
    ),
    "How the PCI class begins, such as 0302",
  ),
  address: key(address, "The function's PCI address"),
  physfn: key(address, "Matches the virtual functions of this address"),
});

const byKind = Object.fromEntries(
  NODE_KINDS.map((kind) => [kind, key(containerPath, `Where the container sees its ${kind} node`)]),
) as Record<NodeKind, ReturnType<typeof key<string>>>;

const owner = scalar('numbers such as "1000:1000"', (text) => {
  const [, uid, gid] = /^(\d{1,9})(?::(\d{1,9}))?$/.exec(text.trim()) ?? [];
  return uid === undefined ? undefined : { uid: +uid, ...gid !== undefined && { gid: +gid } };
}, TEXT_OR_NUMBER);

const mode = scalar('an octal mode such as "0660"', (text) => {
  const digits = /^(?:0o?)?([0-7]{3})$/.exec(text.trim())?.[1];
  return digits === undefined ? undefined : parseInt(digits, 8);
}, TEXT_OR_NUMBER);

const variableName = v.pipe(
  v.string(),
  v.regex(/^[A-Za-z_][\w.-]*$/, ({ input }) => `${shown(input)} is not a variable's name`),
);

const variableValue = v.pipe(field.text, v.excludes("\0", "a variable cannot hold a NUL"));

const env = v.lazy((input) => {
  const message = "expected a mapping of names to values";
  if (Array.isArray(input)) return v.never(`${message}, not a list`);
  // The validator would drop these in silence.
  const lost = ["__proto__", "constructor", "prototype"].find((k) =>
    isMapping(input) && k in input
  );
  return lost
    ? v.never(`a variable cannot be named ${lost}`)
    : v.record(variableName, variableValue, message);
});

const nodeName = scalar("a node's name, or a glob", (text) => {
  const glob = shellClasses(text.trim().toLowerCase());
  return glob.length <= 253 && parseGlob(glob).length === 1 ? glob : undefined;
}, TEXT_OR_NUMBER);

/** One entry under `resources`. */
export const resourceSchema = mapping({
  path: key(oneOrMore(pathOr(pattern, mapping(pathKeys))), "Each match is one device"),
  bundle: key(
    oneOrMore(pathOr(
      pattern,
      mapping({ ...pathKeys, optional: key(field.boolean, "The bundle can do without it") }),
    )),
    "These paths together are one device",
  ),
  usb: key(selector(usb), "Each matching USB device, with its own nodes, is one device"),
  vfio: key(selector(vfio), "Each IOMMU group with a matching PCI function is one device"),
  mdev: key(
    oneOrMore(mapping({ type: field.word })),
    "Each mediated device of a type is one device",
  ),
  count: key(field.wholeNumber(1, MAX_IDS), "How many containers may share one device"),
  sharing: key(field.choice("spread", "pack"), "Where one container's shares go"),
  permissions: key(field.permissions, "Letters from rwm. The default is rw"),
  containerPath: key(
    either(isMapping, mapping(byKind), containerPath),
    "Where the container sees it: a path, or for usb a path for each kind of node",
  ),
  identity: key(field.choice("serial", "port"), "What a USB device is known by"),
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
    "true delivers through CDI alone, and false never does. Unset, usb, owner and mode use both ways",
  ),
  owner: key(owner, "The nodes' uid:gid in the container. The runtime must have CDI on"),
  mode: key(mode, "The nodes' mode in the container. The runtime must have CDI on"),
  onNodes: key(oneOrMore(nodeName), "Serve it only where NODE_NAME matches"),
});

/** A domain for resource names. */
export const domain: field.Field<string> = scalar("a domain", (text) => {
  const problem = domainProblem(text.trim());
  if (problem) throw new Error(`cannot use ${shown(text)}: ${problem}`);
  return text.trim();
});

/** The whole file, given what its resources are checked by. */
export function fileSchema<T>(resources: field.Field<T>) {
  return mapping({
    $schema: key(field.text, "For editors"),
    domain: key(domain, "Goes before each resource name that has no domain of its own"),
    resources,
  });
}

export type Resource = v.InferOutput<typeof resourceSchema>;
