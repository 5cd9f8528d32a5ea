import { attempt } from "../core/errors.ts";
import type { FileSystem } from "../core/file_system.ts";
import { join } from "../core/paths.ts";
import type { Holder } from "../model/grant.ts";

/** The kubelet's record of its allocations, in the plugin directory. */
export const CHECKPOINT = "kubelet_internal_checkpoint";

interface PodDeviceEntry {
  readonly ResourceName: string;
  /** By NUMA node. */
  readonly DeviceIDs: Readonly<Record<string, readonly string[]>>;
}

/** The IDs that the checkpoint names. Its format is internal, so any surprise gives undefined. */
export function readCheckpoint(
  fs: FileSystem,
  pluginDirectory: string,
): Pick<Holder, "resource" | "id">[] | undefined {
  return attempt(() => {
    const text = fs.read(join(pluginDirectory, CHECKPOINT)) ?? "";
    // The list of every registered ID comes second, and can be megabytes.
    const end = text.indexOf(',"RegisteredDevices":');
    const entries: PodDeviceEntry[] | null =
      JSON.parse(end < 0 ? text : `${text.slice(0, end)}}}`).Data.PodDeviceEntries;
    return entries === null
      ? []
      : entries.flatMap(({ ResourceName: resource, DeviceIDs }) =>
        Object.values(DeviceIDs).flat().map((id) => ({ resource: resource.trim(), id: id.trim() }))
      );
  });
}
