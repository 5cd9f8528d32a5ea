// Walks one resource in nodeplug's own format, and warns of each value that cannot do what its
// writer meant. These are warnings and not errors, because the rest of the config serves well, and
// a daemon that refused the file would take every resource away. `validate --strict` fails on them.
import { ownVariable, type Source } from "../../model/spec.ts";
import { type Document, isMapping, type Mapping, type Place } from "../document.ts";
import { shown } from "../problems.ts";
import { excludesAll } from "../shadows.ts";
import * as slip from "./native_slips.ts";

/** One value under a key, with its position. */
type Item = readonly [value: unknown, place: Place];

/** The selector keys that are judged. The schema lets no slip through in the others. */
const SELECTOR_KEYS: Readonly<Record<string, slip.Judge>> = {
  serial: slip.glob,
  name: slip.glob,
  type: slip.glob,
  port: slip.usbPort,
  address: slip.pciAddress,
  physfn: slip.physicalFunction,
  netdev: slip.interfaceName,
  subsystem: slip.kernelName(false),
};

/** What is under a key, whether it was written as one value or as a list. */
function itemsOf(parent: Mapping, key: string): Item[] {
  const value = parent[key];
  if (Array.isArray(value)) return value.map((item, i) => [item, [value, i]]);
  return value === undefined ? [] : [[value, [parent, key]]];
}

/**
 * Adds a warning to the document for each slip in a resource that is otherwise valid.
 *
 * @param typed The resource as it was written, which has the positions.
 */
export function warnOfSlips(
  document: Document,
  typed: Mapping,
  { name, source }: { name: string; source: Source },
): void {
  const check = (label: string, [value, place]: Item, judge: slip.Judge): void => {
    const why = typeof value === "string" && judge(value.trim());
    if (why) document.warn(place, `${label}: ${shown(value)} ${why}`);
  };
  const checkValues = (parent: Mapping, key: string, judge: slip.Judge): void => {
    for (const item of itemsOf(parent, key)) check(key, item, judge);
  };
  /** The mappings under a key. Entries that are plain text are left to `checkValues`. */
  const mappingsOf = (parent: Mapping, key: string): Mapping[] =>
    itemsOf(parent, key).map(([value]) => value).filter(isMapping);
  const checkPaths = (key: string, onHost: slip.Judge, inContainer: slip.Judge): void => {
    checkValues(typed, key, onHost);
    for (const entry of mappingsOf(typed, key)) {
      checkValues(entry, "path", onHost);
      checkValues(entry, "containerPath", inContainer);
    }
  };
  const checkSelector = (selector: Mapping): void => {
    for (const [key, judge] of Object.entries(SELECTOR_KEYS)) checkValues(selector, key, judge);
    checkValues(selector, "driver", slip.kernelName(source.kind === "sysfs"));
    const subsystems = itemsOf(selector, "subsystem").map(([text]) => String(text).trim());
    for (const attributes of mappingsOf(selector, "attributes")) {
      for (const key of Object.keys(attributes)) {
        check("attributes", [key, [attributes, key, "key"]], slip.attributeName(subsystems));
        checkValues(attributes, key, slip.glob);
      }
    }
  };

  checkValues(typed, "onNodes", slip.nodeName);
  checkValues(typed, "nodes", slip.nodeEntry);
  checkValues(typed, "containerPath", slip.containerPath);
  for (const paths of mappingsOf(typed, "containerPath")) {
    for (const key of Object.keys(paths)) {
      check("containerPath", [key, [paths, key, "key"]], slip.nodeEntry);
      checkValues(paths, key, slip.containerPath);
    }
  }
  checkPaths("with", slip.devicePath, slip.containerPath);
  checkPaths("mounts", slip.mountPath, slip.mountPath);
  for (const env of mappingsOf(typed, "env")) {
    const own = ownVariable(name);
    for (const key of Object.keys(env)) checkValues(env, key, slip.variable(key, own));
  }
  for (const key of [source.kind, "exclude"]) {
    if ("paths" in source) checkPaths(key, slip.devicePath, slip.containerPath);
    else mappingsOf(typed, key).forEach(checkSelector);
  }
  for (const selector of mappingsOf(typed, "usb")) {
    checkValues(selector, "interface", slip.usbInterface);
  }
  if (excludesAll(source)) {
    const why = "it leaves out all that the resource selects; narrow it, or remove the resource";
    document.warn([typed, "exclude", "key"], `exclude: ${why}`);
  }
}
