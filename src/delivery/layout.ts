// The names of all the files and CDI devices that delivery makes. The kubelet stores many of them
// for as long as a pod lives, so a change to how one is made strands running pods.
//
// Below the plugin directory, with KEY for the resource's `safeName`, they are:
//
//     nodeplug/KEY/links/        a link for each granted device file that may be renamed
//     nodeplug/KEY/optional/     a link for each granted path that is optional
//     nodeplug/KEY/empty/        where a link leads while only its own device file has gone
//     nodeplug/KEY/witness       an empty file that CDI specs mount, as witnesses.ts explains
//     nodeplug/KEY/places.json   which hardware DRA first published in each port or place
//     nodeplug/KEY/claims/       the metadata file of each request of a prepared claim
//     nodeplug/KEY/udev/         a folder for each container with `udev`
//
// The CDI directory has nodeplug-KEY.HASH.json for each container's hardware. Only the instance
// that serves the resource writes these files. They stay when it stops, except the specs of claims.

import { safeName } from "../core/ids.ts";
import { join } from "../core/paths.ts";
import { stateDirectory } from "../core/state_files.ts";
import type { ClaimRequest } from "../model/entry.ts";

/** Where container runtimes look for generated CDI specs. */
export const DEFAULT_CDI_DIRECTORY = "/var/run/cdi";

/** The directories that delivery writes to. */
export interface Places {
  readonly pluginDirectory: string;
  readonly cdiDirectory: string;
  readonly hostRoot: string;
}

/**
 * Where one resource's files are. Running pods hold its link paths and CDI names, which never
 * change.
 */
export class Layout {
  readonly directory: string;
  readonly links: string;
  /**
   * The links to optional paths. They have a folder of their own, since after a rollback release
   * 0.2.0 would remove them from among the other links.
   */
  readonly optionalLinks: string;
  /** Which hardware DRA first published in each place. */
  readonly placesFile: string;
  /** An empty file for the witnesses of a device plugin's CDI specs to end in. */
  readonly witnessFile: string;
  /**
   * Has a folder for each container with `udev`, from which its /run/udev and links are mounted.
   */
  readonly udevFolders: string;
  readonly cdiKind: string;
  readonly #key: string;
  readonly #places: Places;

  static of(resource: string, places: Places): Layout {
    return new Layout(safeName(resource), places);
  }

  /** @param key `safeName` of the resource. */
  constructor(key: string, places: Places) {
    this.#key = key;
    this.#places = places;
    this.directory = join(stateDirectory(places.pluginDirectory), key);
    this.links = join(this.directory, "links");
    this.optionalLinks = join(this.directory, "optional");
    this.placesFile = join(this.directory, "places.json");
    this.witnessFile = join(this.directory, "witness");
    this.udevFolders = join(this.directory, "udev");
    this.cdiKind = `nodeplug.local/r-${key}`;
  }

  /** The link to one device file of some hardware. */
  link(name: string, role: string): string {
    return join(this.links, `${safeName(name)}.${role}`);
  }

  /** The link to a host path that some hardware can do without. */
  optionalLink(name: string, path: string): string {
    return join(this.optionalLinks, `${safeName(name)}.${safeName(path)}`);
  }

  /** The file that describes the devices of one request of a claim. */
  claimFile({ uid, request }: Pick<ClaimRequest, "uid" | "request">): string {
    return join(this.directory, `claims/${safeName(`${uid} ${request}`)}.json`);
  }

  /**
   * One of these paths as the host knows it. The daemon may see the host's files below a root, such
   * as /host.
   */
  onHost(path: string): string {
    const root = join(this.#places.hostRoot, "");
    return path.startsWith(root) ? path.slice(root.length - 1) : path;
  }

  /** The CDI device that stands for a set of hardware in one container. */
  cdiDevice(tags: readonly string[]): string {
    return safeName(JSON.stringify(tags));
  }

  /** That device's name as the runtime is given it. */
  cdiName(tags: readonly string[]): string {
    return `${this.cdiKind}=${this.cdiDevice(tags)}`;
  }

  /**
   * The spec that holds one CDI device. Each has its own, so that a grant costs one small write.
   */
  cdiSpec(device: string): string {
    return join(this.#places.cdiDirectory, `nodeplug-${this.#key}.${device.slice(-12)}.json`);
  }

  /** The spec of the CDI device that stands for a set of hardware. */
  cdiSpecOf(tags: readonly string[]): string {
    return this.cdiSpec(this.cdiDevice(tags));
  }

  /** Whether a name in the CDI directory is one of the resource's specs. */
  ownsSpec(name: string): boolean {
    return name.startsWith(`nodeplug-${this.#key}.`);
  }
}
