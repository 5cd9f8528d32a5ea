// The selectors of nodeplug's own format, such as `usb: { vendor: 10c4 }`. All the keys of one
// selector must match. Each value is a glob or a list of globs, of which one must match. A value
// that no device could ever have, such as a vendor that is not hex, is refused.

import * as v from "valibot";
import { attempt } from "../../core/errors.ts";
import { canMatch, escapeGlob, isGlob, textMatcher } from "../../core/glob.ts";
import type { MdevKey, PciKey, Selector, SysfsKey, UsbKey } from "../../model/spec.ts";
import { isMapping } from "../document.ts";
import * as field from "../fields.ts";

const { key, mapping, oneOrMore, scalar, TEXT_OR_NUMBER } = field;

const MAX_GLOB = 256;
const HEX = "0123456789abcdef";

/**
 * A form is a pattern such as "hh:hh.o", in which "h" stands for a hex digit and "o" for an octal
 * one. This gives the characters that each of its places takes.
 */
function placesOf(form: string): string[] {
  return [...form].map((c) => c === "h" ? HEX : c === "o" ? HEX.slice(0, 8) : c);
}

/** A glob for one name or value. Throws if it is malformed. */
export function parseTextGlob(text: string): string | undefined {
  const glob = field.shellClasses(text.trim());
  refuseBraces(glob);
  if (glob === "" || glob.length > MAX_GLOB) return undefined;
  textMatcher(glob);
  return glob;
}

function refuseBraces(glob: string): void {
  if (/(?<!\\)\{[^{}]*,/.test(glob)) {
    throw new Error("a glob has *, ? and [a-z], but no braces; use a list, or write \\{");
  }
}

/** A glob in lower case that can match one of the forms. */
function fitting(text: string, ...forms: string[]): string | undefined {
  const glob = parseTextGlob(text.toLowerCase().replace(/(?<=^\s*|\/)0x/g, ""));
  return glob && forms.some((form) => canMatch(glob, placesOf(form))) ? glob : undefined;
}

/** A device's own text. One that is no glob, such as "A[1", stands for itself. */
function parseText(text: string): string | undefined {
  const glob = field.shellClasses(text.trim());
  if (isGlob(glob)) refuseBraces(glob);
  const isSound = glob.length <= MAX_GLOB && attempt(() => textMatcher(glob));
  return (isSound ? glob : escapeGlob(text.trim())) || undefined;
}

function parseName(text: string, most = MAX_GLOB): string | undefined {
  const glob = parseTextGlob(text);
  return glob?.includes("/") || (glob && !isGlob(glob) && glob.length > most) ? undefined : glob;
}

function parseAddress(text: string): string | undefined {
  const long = ["hhhh", "hhhhh", "hhhhhh", "hhhhhhh", "hhhhhhhh"].map((d) => `${d}:hh:hh.o`);
  const short = fitting(text, "hh:hh.o");
  return fitting(text, ...long) ?? (short && `0000:${short}`);
}

function values(
  what: string,
  parse: (text: string) => string | undefined,
  help: string,
): v.OptionalSchema<field.Field<string[]>, undefined> {
  return key(oneOrMore(scalar(what, parse, TEXT_OR_NUMBER)), help);
}

const hexId = (help: string) =>
  values("four hex digits", (text) => field.parseHexId(text) ?? fitting(text, "hhhh"), help);

const USB = {
  vendor: hexId("The vendor ID, in hex"),
  product: hexId("The product ID, in hex"),
  serial: values("text", parseText, "The serial number"),
  port: values("a port such as 1-3.1 or 0000:00:14.0-usbv2-3.1", (text) => {
    const glob = parseTextGlob(text) ?? "";
    const form = isGlob(glob) ? /^[^\s/]+$/ : /^(\d+-|\S+-usbv[23]-)?\d+(\.\d+)*$/;
    return form.exec(glob)?.[0];
  }, "Where it is plugged in, as nodeplug scan prints it"),
  interface: values('class/subclass/protocol in hex, such as "ff/42/*"', (text) => {
    const parts = text.trim().split("/").map((part) => part.replace(/^(0x)?([\da-f])$/i, "0$2"));
    const whole = parts.length < 3 ? [...parts, "*"] : parts;
    return fitting(whole.join("/").replace(/\*\/\*$/, "*"), "hh/hh/hh");
  }, "The class, subclass and protocol of one of its interfaces"),
  name: values(
    "text",
    (text) => parseText(text.toLowerCase()),
    "Its maker and product, in any case",
  ),
};

const VFIO = {
  vendor: USB.vendor,
  device: hexId("The device ID, in hex"),
  class: values("two, four or six hex digits", (text) => {
    const glob = fitting(text, "hh", "hhhh", "hhhhhh");
    return glob && (glob.endsWith("*") || /^\w{6}$/.test(glob) ? glob : `${glob}*`);
  }, "How the PCI class begins, such as 0302"),
  address: values("a PCI address such as 0000:41:00.0", parseAddress, "The function's PCI address"),
  physfn: values(
    "a PCI address such as 0000:41:00.0, or a network interface's name",
    (text) => text.includes(":") ? parseAddress(text) : parseName(text, 15),
    "Matches the virtual functions of this address or network interface",
  ),
};

const PCI = {
  ...VFIO,
  driver: values("a driver's name", (text) => {
    if (/vfio[-_]pci$/.test(text.trim())) {
      throw new Error("select a VFIO device with vfio, not pci");
    }
    return parseName(text);
  }, "The driver that it is bound to"),
  netdev: values(
    "a network interface's name, of at most 15 characters",
    (text) => parseName(text, 15),
    "One of its network interfaces",
  ),
};

const attributes = field.record(
  (name) =>
    /^(?!\.)[\w.:,+-]+(\/(?!\.)[\w.:,+-]+)?$/.test(name) ? undefined : "an attribute's name",
  oneOrMore(scalar("text", parseText, TEXT_OR_NUMBER)),
  "a mapping of attributes to values",
);

const SYSFS = {
  subsystem: values("the name of a bus or a class", parseName, "A name in /sys/bus or /sys/class"),
  name: values("a device's name in sysfs, with no slash", parseName, "Its name in that subsystem"),
  driver: values("a driver's name", parseName, "Its driver, or that of the hardware behind it"),
  attributes: key(
    v.pipe(attributes, v.minEntries(1, "the mapping is empty")),
    "The text of its files, or of those of the hardware behind it",
  ),
};

const MDEV = {
  type: values("text", parseText, "The type's directory or its name"),
  uuid: values("a UUID", (t) => fitting(t, "hhhhhhhh-hhhh-hhhh-hhhh-hhhhhhhhhhhh"), "Its UUID"),
};

/** One selector or a list of them. */
function selectors<T extends object>(schema: field.Field<T>): field.Field<T[]> {
  const isEmpty = (input: unknown): boolean => isMapping(input) && Object.keys(input).length === 0;
  const empty = v.never("an empty selector would match every device");
  return oneOrMore(v.lazy((input) => isEmpty(input) ? empty : schema));
}

const sysfs = v.pipe(
  mapping(SYSFS),
  v.transform(({ attributes = {}, ...rest }): Selector<SysfsKey> => ({
    ...rest,
    ...Object.fromEntries(
      Object.entries(attributes).map(([k, globs]) => [`attributes/${k}`, globs]),
    ),
  })),
);

/** The selectors of each kind that has them. */
export const SELECTORS = {
  usb: selectors<Selector<UsbKey>>(mapping(USB)),
  hub: selectors<Selector<UsbKey>>(mapping(USB)),
  pci: selectors<Selector<PciKey>>(mapping(PCI)),
  sysfs: selectors(sysfs),
  vfio: selectors<Selector<PciKey>>(mapping(VFIO)),
  mdev: selectors<Selector<MdevKey>>(mapping(MDEV)),
} as const;
