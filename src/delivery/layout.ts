import { safeName } from "../core/ids.ts";
import { join } from "../core/paths.ts";

/** Where container runtimes look for generated CDI specs. */
export const DEFAULT_CDI_DIRECTORY = "/var/run/cdi";

/** The directories that delivery writes to. */
export interface Places {
  readonly pluginDirectory: string;
  readonly cdiDirectory: string;
  readonly hostRoot: string;
}

// Pods that are running hold these paths and names, so they must never change. A kubelet that
// starts deletes sockets in the plugin directory, but leaves its subdirectories alone.

/** The directory that has one subdirectory for each resource, named by its key. */
export function stateDirectory({ pluginDirectory }: Places): string {
  return join(pluginDirectory, "nodeplug");
}

/** Where one resource's files are, given `safeName` of the resource. */
export class Layout {
  readonly directory: string;
  readonly links: string;
  readonly records: string;
  readonly cdiSpec: string;
  readonly cdiKind: string;
  readonly #hostRoot: string;

  constructor(key: string, places: Places) {
    this.directory = join(stateDirectory(places), key);
    this.links = join(this.directory, "links");
    this.records = join(this.directory, "grants.json");
    this.cdiSpec = join(places.cdiDirectory, `nodeplug-${key}.json`);
    this.cdiKind = `nodeplug.local/r-${key}`;
    this.#hostRoot = join(places.hostRoot, "");
  }

  /** The name of the link to one node of a device. */
  linkName(identity: string, role: string): string {
    return `${safeName(identity)}.${role}`;
  }

  /** That link's path as the kubelet is told it, which leaves out the host root. */
  linkOnHost(identity: string, role: string): string {
    const path = join(this.links, this.linkName(identity, role));
    return path.startsWith(this.#hostRoot) ? path.slice(this.#hostRoot.length - 1) : path;
  }

  /** The CDI device that stands for a set of hardware in one container. */
  cdiDevice(identities: readonly string[]): string {
    return safeName(JSON.stringify(identities));
  }
}
