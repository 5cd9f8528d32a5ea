import { messageOf, quote } from "../core/errors.ts";
import { basename, dirname } from "../core/paths.ts";
import type { HostTree } from "./tree.ts";
import type { Miss } from "../kinds/kind.ts";

/** How to read the devices of one bus. */
export interface Bus<T> {
  /** What a miss calls it. Its directory under /sys/bus is this in lower case. */
  readonly label: string;
  /** The form of a device's name there. */
  readonly names: RegExp;
  readonly read: (sys: HostTree, name: string, directory: string) => T;
}

/** Every device on a bus, in order of name. One that cannot be read goes to `misses`. */
export function devicesOn<T>(sys: HostTree, { label, names, read }: Bus<T>, misses: Miss[]): T[] {
  const index = `/sys/bus/${label.toLowerCase()}/devices`;
  return sys.list(index).filter((name) => names.test(name)).flatMap((name) => {
    try {
      const found = sys.resolve(`${index}/${name}`);
      return found ? [read(sys, name, found.path)] : [];
    } catch (error) {
      misses.push({
        subject: `${label} ${name}`,
        reason: `it cannot be read: ${messageOf(error)}`,
      });
      return [];
    }
  });
}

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
