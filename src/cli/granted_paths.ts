// Lets `nodeplug check` see whether the paths in a plugin's Allocate response exist, on the real
// host or in a made-up one below `--host-root`.

import { createNodeFileSystem } from "../adapters/node/file_system.ts";
import { systemClock } from "../core/clock.ts";
import type { Entry } from "../core/file_system.ts";
import { join } from "../core/paths.ts";
import { Host } from "../host/host.ts";

/**
 * Returns a function that tells what a granted path leads to, with links resolved inside `root`. A
 * path in the plugin directory is not looked for below `root`, since a plugin may grant links that
 * it has made there.
 */
export function lookUpUnder(
  root: string,
  pluginDirectory: string,
): (path: string) => Entry["type"] | undefined {
  const real = createNodeFileSystem(), inside = join(pluginDirectory, "");
  const entry = (path: string): Entry | undefined => {
    if (root === "/" || path.startsWith(inside)) return real.entry(path);
    return inside.startsWith(join(path, "")) ? { type: "dir" } : real.entry(root + path);
  };
  return (path) => {
    // A host keeps what it has read, and the plugin may have made the path since.
    const { tree } = new Host({ fs: { ...real, entry }, hostRoot: "/", clock: systemClock });
    const type = tree.resolve(path)?.entry.type;
    // Making a device file takes root, so a made-up host may have a plain file in its place.
    return type === "file" && root !== "/" ? "char" : type;
  };
}
