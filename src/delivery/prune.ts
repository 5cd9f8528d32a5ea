// Clears up after resources that have gone from the config and have no pods left. No Delivery
// exists for those, so nothing else would remove their files.

import { join } from "../core/paths.ts";
import { stateDirectory } from "../core/state_files.ts";
import type { DeliveryOptions } from "./delivery.ts";
import { Layout } from "./layout.ts";

/**
 * Removes the links and CDI specs of resources that nobody serves, before they can lead to other
 * hardware. The records of 0.1.0 stay, in case one of its pods turns out to hold the resource.
 *
 * @param inUse Is given `safeName` of a resource.
 */
export async function prune(
  options: DeliveryOptions,
  inUse: (key: string) => Promise<boolean>,
): Promise<void> {
  const { fs, pluginDirectory, cdiDirectory } = options;
  for (const key of fs.list(stateDirectory(pluginDirectory))) {
    if (!/-[\da-f]{12}$/.test(key) || await inUse(key)) continue;
    const layout = new Layout(key, options);
    fs.remove(fs.entry(join(layout.directory, "grants.json")) ? layout.links : layout.directory);
    for (const name of fs.list(cdiDirectory)) {
      if (layout.ownsSpec(name)) fs.remove(join(cdiDirectory, name));
    }
  }
}
