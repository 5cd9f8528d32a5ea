import type { FileSystem } from "../core/file_system.ts";
import { Layout, type Places, stateDirectory } from "./layout.ts";

/**
 * Removes the links and CDI specs of resources that nobody serves, before they can lead to other
 * hardware. Records stay, in case the resource comes back while its pods still exist.
 *
 * @param inUse Is given `safeName` of a resource.
 */
export async function prune(
  fs: FileSystem,
  places: Places,
  inUse: (key: string) => Promise<boolean>,
): Promise<void> {
  for (const key of fs.list(stateDirectory(places))) {
    if (await inUse(key)) continue;
    const { directory, links, records, cdiSpec } = new Layout(key, places);
    if (fs.entry(records) === undefined) fs.remove(directory);
    else for (const path of [links, cdiSpec]) fs.remove(path);
  }
}
