import { join } from "./paths.ts";

/**
 * The directory of nodeplug's own files. Running pods hold paths inside it, so it must never move.
 * A kubelet that starts deletes the sockets in the plugin directory, but leaves subdirectories
 * alone.
 */
export function stateDirectory(pluginDirectory: string): string {
  return join(pluginDirectory, "nodeplug");
}

/**
 * The directory with a file for each device that has been used, and whose `release` hook has yet to
 * succeed.
 */
export function usesDirectory(pluginDirectory: string): string {
  return join(stateDirectory(pluginDirectory), "used");
}
