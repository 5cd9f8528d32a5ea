// Finds the mistakes in a config that generic-device-plugin ignores in silence, such as an unknown
// key. Most get a warning. One that would give a container more than its writer meant is refused:
// with `permision: r`, for example, the device would be writable.

import * as v from "valibot";
import { quote } from "../../core/errors.ts";
import { nearest } from "../../core/nearest.ts";
import { type Document, isMapping, type Mapping, type Value } from "../document.ts";
import { boolean, EXTENSION_KEY, parsePermissions } from "../fields.ts";
import { shown, unknownKey } from "../problems.ts";

/** The keys at each level. */
export const KEYS = {
  file: ["devices", "device", "domain", "listen", "log-level", "plugin-directory"],
  device: ["name", "groups"],
  group: ["count", "paths", "usb"],
  path: ["path", "mountPath", "type", "permissions", "readOnly", "limit", "optional"],
  usb: ["vendor", "product", "serial"],
} as const;

/** Other words that people write for the keys that narrow a grant. */
const SYNONYMS = new Map([
  ...["perm", "perms", "mode", "access"].map((word) => [word, "permissions"] as const),
  ["ro", "readOnly"],
  ["sn", "serial"],
]);

export function reviewFile(document: Document, file: Mapping): void {
  const extensions = Object.keys(file).filter((key) => EXTENSION_KEY.test(key));
  reviewKeys(document, file, [...KEYS.file, ...extensions]);
}

export function reviewDevice(document: Document, device: Mapping): void {
  reviewKeys(document, device, KEYS.device);
  const groups = mappingsIn(device.groups);
  if (groups.length === 0) document.warn([device], "With no groups, it will have no devices");
  for (const group of groups) {
    reviewKeys(document, group, KEYS.group);
    for (const path of mappingsIn(group.paths)) reviewPath(document, path);
    for (const usb of mappingsIn(group.usb)) {
      reviewKeys(document, usb, KEYS.usb);
      if ("serial" in usb && !usb.serial) {
        document.warn([usb, "serial"], "An empty serial matches every serial");
      }
      for (const key of ["vendor", "product"].filter((key) => !usb[key])) {
        document.warn([usb], `With no ${key} it matches only ${key} 0000, not every ${key}`);
      }
    }
  }
}

function reviewPath(document: Document, path: Mapping): void {
  reviewKeys(document, path, KEYS.path);
  const type = path.type || "Device";
  const readOnly = v.safeParse(boolean, path.readOnly).output === true;
  const writable = typeof path.permissions !== "string" || /w/i.test(path.permissions || "mrw");
  if (type === "Device" && "permissions" in path && !String(path.permissions ?? "").trim()) {
    document.warn([path, "permissions"], 'Empty permissions grant "mrw"');
  }
  if (type === "Device" && readOnly) {
    const place = [path, "readOnly", "key"] as const;
    if (!writable) document.warn(place, "readOnly is ignored, since it is only for type Mount");
    else document.refuse(place, 'readOnly leaves a Device writable; write "permissions: r"');
  } else if (type === "Mount" && path.permissions) {
    const place = [path, "permissions", "key"] as const;
    if (writable || readOnly) document.warn(place, "permissions is ignored for type Mount");
    else document.refuse(place, 'permissions leaves a Mount writable; write "readOnly: true"');
  } else if (typeof type === "string" && type !== "Device" && type !== "Mount") {
    document.warn([path, "type"], `${shown(type)} is not Device or Mount, so nothing is attached`);
  }
}

function reviewKeys(document: Document, mapping: Mapping, known: readonly string[]): void {
  for (const key of Object.keys(mapping).filter((key) => !known.includes(key))) {
    const place = [mapping, key, "key"] as const;
    const meant = narrowingKeyFor(key, mapping, known);
    if (meant !== undefined) {
      const fix = known.includes(meant)
        ? `did you mean ${quote(meant)}?`
        : `${meant} belongs in an entry of ${meant === "serial" ? "usb" : "paths"}.`;
      document.refuse(place, `Unknown key ${shown(key)}; ${fix} Ignoring it would grant more`);
    } else if (key === "count") {
      document.warn(place, "count is ignored here; it belongs in a group");
    } else document.warn(place, `${unknownKey(key, known)} (it is ignored)`);
  }
}

/** The key that an unknown one was meant as, if that would have made the grant smaller. */
function narrowingKeyFor(
  key: string,
  mapping: Mapping,
  known: readonly string[],
): string | undefined {
  const meant = SYNONYMS.get(key.toLowerCase()) ??
    nearest(key, ["permissions", "readOnly", "serial"]);
  const value = mapping[key];
  // At the top, a key that holds more than a word is a home for anchors.
  if (!value || (known === KEYS.file && typeof value !== "string")) return undefined;
  const narrows = meant === "serial"
    ? known === KEYS.usb || "usb" in mapping
    : meant === "readOnly"
    ? v.safeParse(boolean, value).output !== false
    : typeof value !== "string" || parsePermissions(value)?.length !== 3;
  return narrows ? meant : undefined;
}

function mappingsIn(value: Value | undefined): Mapping[] {
  return Array.isArray(value) ? value.filter(isMapping) : [];
}
