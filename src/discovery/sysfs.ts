import { quote } from "../core/errors.ts";
import { basename, dirname } from "../core/paths.ts";
import type { HostTree } from "./host_tree.ts";

/** Reads an attribute that must be there and have the given form. */
export function attribute(sys: HostTree, path: string, form: RegExp): string {
  const text = sys.read(path)?.trim();
  if (text === undefined) throw new Error(`${basename(path)} is missing`);
  if (!form.test(text)) throw new Error(`${basename(path)} reads ${quote(text.slice(0, 40))}`);
  return text.toLowerCase();
}

/** The last name in the target of the link `name`, such as a device's driver. */
export function linkName(sys: HostTree, directory: string, name: string): string | undefined {
  const entry = sys.entry(directory, name);
  return entry?.type === "symlink" ? basename(entry.target) : undefined;
}

/** The NUMA node of the nearest device at or above `directory` that tells one. */
export function numaOf(sys: HostTree, directory: string): { numa?: number } {
  for (let at = directory; at.startsWith("/sys/devices/"); at = dirname(at)) {
    if (sys.entry(at, "numa_node") === undefined) continue;
    try {
      return { numa: Number(attribute(sys, `${at}/numa_node`, /^\d{1,4}$/)) };
    } catch {
      break; // It reads -1 on most hosts, and a hint is not worth losing a device over.
    }
  }
  return {};
}
