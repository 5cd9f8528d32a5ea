// Reads vfio-device-plugin's file, and keeps its resource names and device IDs. Those IDs are the
// numbers of IOMMU groups, which can name other hardware after a reboot.

import * as v from "valibot";
import { resourceNameProblem } from "../../core/names.ts";
import type { PciKey, ResourceSpec, Selector } from "../../model/spec.ts";
import { type Config, OTHER_PLUGIN } from "../config.ts";
import type { Document, Value } from "../document.ts";
import { either, hexId, list, looseMapping, scalar } from "../fields.ts";
import { shown } from "../problems.ts";

const KEYS = {
  resourceName: scalar("a resource name", (name) => {
    const problem = /^[a-z0-9.-]+\/[a-z0-9.-]+$/.test(name)
      ? resourceNameProblem(name)
      : 'it must be "domain/name" in lower-case letters, digits, "." and "-"';
    if (problem) throw new Error(`cannot use ${shown(name)}: ${problem}`);
    return name;
  }),
  vendorId: hexId,
  deviceId: v.nullish(either(Array.isArray, list(hexId), hexId)),
};

/** Reads the file's list of resources. Entries with one name are one resource. */
export function readVfio(document: Document, entries: readonly Value[]): Config {
  const selectors = new Map<string, Selector<PciKey>[]>();
  const taken = new Set<string>();
  if (entries.length === 0) document.refuse([entries], "At least one resource is needed");
  for (const [i, typed] of entries.entries()) {
    document.warnOfOtherKeys(typed, Object.keys(KEYS));
    const entry = document.check(looseMapping(KEYS), typed, [entries, i]);
    if (entry === undefined) continue;
    const { resourceName, vendorId: vendor } = entry;
    const devices = [entry.deviceId ?? []].flat();
    if (devices.length === 0) document.warn([typed], "With no deviceId, it matches nothing");
    const own = selectors.get(resourceName) ?? [];
    selectors.set(resourceName, own);
    // A function goes to the first entry that matches it.
    for (const device of devices) {
      const id = `${vendor}:${device}`;
      if (taken.has(id)) document.warn([typed, "deviceId"], `${id} is in an earlier entry`);
      else own.push({ vendor: [vendor], device: [device] });
      taken.add(id);
    }
  }
  return {
    resources: [...selectors].map(([name, selectors]): ResourceSpec => ({
      name,
      policy: { ...OTHER_PLUGIN, format: "vfio-device-plugin" },
      sharing: "spread",
      source: {
        kind: "vfio",
        selectors,
        identity: "group",
        allowNoIommu: false,
        permissions: "rw",
      },
    })),
  };
}
