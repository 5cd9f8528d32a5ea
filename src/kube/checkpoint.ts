import { attempt } from "../core/errors.ts";
import type { FileSystem } from "../core/file_system.ts";
import { join } from "../core/paths.ts";
import type { Holder } from "../model/holder.ts";

/** The kubelet's record of its allocations, in the plugin directory. */
export const CHECKPOINT = "kubelet_internal_checkpoint";

/** One device ID in the checkpoint. Unlike the pod-resources list, it has init containers too. */
export interface Allocation extends Pick<Holder, "resource" | "id" | "container"> {
  readonly podUid: string;
}

interface PodDeviceEntry {
  readonly PodUID: string;
  readonly ContainerName: string;
  readonly ResourceName: string;
  /** By NUMA node. */
  readonly DeviceIDs: Readonly<Record<string, readonly string[]>>;
}

/** The IDs that the checkpoint names. Its format is internal, so any surprise gives undefined. */
export function readCheckpoint(
  fs: FileSystem,
  pluginDirectory: string,
): Allocation[] | undefined {
  return attempt(() => {
    const text = fs.read(join(pluginDirectory, CHECKPOINT)) ?? "";
    // The list of every registered ID comes second, and can be megabytes.
    const end = text.indexOf(',"RegisteredDevices":');
    const entries: PodDeviceEntry[] | null =
      JSON.parse(end < 0 ? text : `${text.slice(0, end)}}}`).Data.PodDeviceEntries;
    return entries === null
      ? []
      : entries.flatMap(({ PodUID: podUid, ContainerName: container, ResourceName, DeviceIDs }) =>
        Object.values(DeviceIDs).flat().map((id) => (
          { podUid, container, resource: ResourceName.trim(), id: id.trim() }
        ))
      );
  });
}
