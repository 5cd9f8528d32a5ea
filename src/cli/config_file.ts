// Where a config file is looked for, and how its text is read. The places include those of the
// plugins that nodeplug can replace, so that their manifests work with only the image changed.

import { Buffer } from "node:buffer";
import { closeSync, openSync, readSync, statSync } from "node:fs";
import { tooLarge } from "../config/document.ts";
import { MAX_CONFIG_BYTES } from "../config/limits.ts";
import { attempt, codeOf, InputError, messageOf, quote } from "../core/errors.ts";

const NAMES = ["config.yaml", "config.yml", "config.json", "config"];

/** Where generic-device-plugin looks for its file. */
export const GENERIC_FILES: readonly string[] = ["/etc/generic-device-plugin/", ""]
  .flatMap((directory) => NAMES.map((name) => directory + name));

/** Where a config is looked for when none is named. The first that exists is read. */
export const DEFAULT_FILES: readonly string[] = [
  "/etc/nodeplug/config.yaml",
  ...GENERIC_FILES,
  // vfio-device-plugin's.
  "/root/config/config.yml",
  // smarter-device-manager's, and where that is in its image, whose working directory is /root.
  "config/conf.yaml",
  "/root/config/conf.yaml",
];

/** Whether `path` leads to a regular file. */
export function isFile(path: string): boolean {
  return attempt(() => statSync(path).isFile()) ?? false;
}

/**
 * Reads a config, which may be a pipe or "-" for standard input, and stops at the limit on size.
 */
export function readConfigText(path: string): string {
  const buffer = Buffer.allocUnsafe(MAX_CONFIG_BYTES + 1);
  let length = 0, descriptor;
  try {
    descriptor = path === "-" ? 0 : openSync(path, "r");
    for (let read = -1; read !== 0 && length < buffer.length; length += read) {
      read = readSync(descriptor, buffer, length, buffer.length - length, null);
    }
  } catch (error) {
    const reason = codeOf(error) === "ENOENT" ? "it does not exist" : messageOf(error);
    throw new InputError(`Cannot read the config ${quote(path)}: ${reason}`);
  } finally {
    if (descriptor) closeSync(descriptor);
  }
  if (length > MAX_CONFIG_BYTES) throw tooLarge(path);
  try {
    return new TextDecoder("utf-8", { fatal: true }).decode(buffer.subarray(0, length));
  } catch {
    throw new InputError(`Cannot read the config ${quote(path)}: save it as UTF-8`);
  }
}
