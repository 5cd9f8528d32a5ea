import type { FullGrant, Grant } from "../core/device.ts";
import { quote } from "../core/errors.ts";
import type { FileSystem } from "../core/file_system.ts";
import type { DevicePath, Hardware, Share } from "../model/hardware.ts";
import { safeName } from "../core/ids.ts";
import { cdiSpec, type Ownership } from "./cdi.ts";
import { announce, describe, inOrder, place } from "./container_view.ts";
import { Layout, type Places } from "./layout.ts";
import { syncLinks } from "./links.ts";
import { Records } from "./records.ts";

/** How one resource reaches containers. */
export interface DeliveryOptions extends Places, Pick<Grant, "mounts" | "env"> {
  readonly resource: string;
  readonly fs: FileSystem;
  /** Whether containers get the resource's own variable. */
  readonly described: boolean;
  /** Whether answers are recorded, so that each start can be checked against them. */
  readonly checked: boolean;
  /** If set, nodes go through a CDI spec. */
  readonly cdi?: Ownership | undefined;
}

/** Turns hardware into answers, and keeps the files that hold old answers true. */
export class Delivery {
  readonly #options: DeliveryOptions;
  readonly #layout: Layout;
  readonly #records: Records;
  #present: readonly Hardware[] = [];

  constructor(options: DeliveryOptions) {
    this.#options = options;
    this.#layout = new Layout(safeName(options.resource), options);
    this.#records = new Records(options.fs, this.#layout.records);
  }

  /** Brings the links and the CDI spec in line with the healthy hardware that is `present`. */
  sync(present: readonly Hardware[]): void {
    const { fs, cdi, checked } = this.#options, { records, cdiSpec } = this.#layout;
    this.#present = present;
    try {
      syncLinks(fs, this.#layout, present);
      // The records also mark a spec as this node's to prune, so they are written before it.
      if (cdi || checked) this.#records.reopen();
      if (cdi) this.#syncCdi(cdi);
      else if (fs.entry(records)) fs.remove(cdiSpec);
    } catch (error) {
      if (cdi) fs.remove(cdiSpec); // One that is out of date could lead to a neighbour's hardware.
      throw error;
    }
  }

  /** What a container would find inside, given its hardware in order. It changes nothing. */
  preview(hardware: readonly Hardware[]): Pick<FullGrant, "nodes" | "env"> & Pick<Grant, "mounts"> {
    const { resource, described, mounts = [], env } = this.#options;
    const placements = place(hardware);
    return {
      nodes: placements.map(({ hardware, part, containerPath }) => (
        { path: this.#hostPath(hardware, part), containerPath, permissions: part.permissions }
      )),
      mounts: [...hardware.flatMap(({ mounts = [] }) => mounts), ...mounts],
      env: {
        ...announce(resource, hardware),
        ...described && describe(resource, placements),
        ...env,
      },
    };
  }

  /** The answer for one container. What it rests on is on disk before it returns. */
  grant(slots: readonly Share[]): Grant {
    const { fs, cdi, checked, env = {} } = this.#options;
    const hardware = inOrder(slots.map((slot) => slot.hardware));
    const direct = this.preview(hardware);
    if (checked) {
      this.#records.savePaths(slots.map((slot) => [slot.id, cdi ? [] : this.#hostPaths(slot)]));
    }
    if (!cdi || hardware.length === 0) return direct;
    const identities = hardware.map(({ identity }) => identity);
    if (identities.length > 1) this.#records.saveSet(identities);
    if (identities.length > 1 || !fs.entry(this.#layout.cdiSpec)) this.#syncCdi(cdi);
    const name = `${this.#layout.cdiKind}=${this.#layout.cdiDevice(identities)}`;
    return { cdi: [name], mounts: direct.mounts ?? [], env };
  }

  /** Throws unless the answer that was given for `slot` still leads to its hardware. */
  check(slot: Share): void {
    const now = this.#hostPaths(slot);
    const given = this.#records.pathsOf(slot.id);
    // With no record, another plugin gave the answer. It is taken to be right as of today.
    if (given === undefined) return this.#records.savePaths([[slot.id, now]]);
    const stale = given.find((path) => !now.includes(path));
    if (stale === undefined) return;
    const [first] = slot.hardware.parts;
    const change = first?.role === undefined
      ? `was granted as ${stale}, but is now at ${first?.path}`
      : `has lost its node ${stale.split(".").at(-1)}, as when a program detaches its driver`;
    throw new Error(
      `The device ${
        quote(slot.id)
      } ${change}. Delete the pod so that it is allocated again; with ` +
        "cdi: true, pods follow such a change",
    );
  }

  #hostPaths({ hardware }: Share): string[] {
    return hardware.parts.map((part) => this.#hostPath(hardware, part));
  }

  #hostPath({ identity }: Hardware, { role, path }: DevicePath): string {
    return role === undefined ? path : this.#layout.linkOnHost(identity, role);
  }

  #syncCdi(ownership: Ownership): void {
    const { fs, resource } = this.#options;
    const path = this.#layout.cdiSpec;
    const byIdentity = new Map(this.#present.map((hardware) => [hardware.identity, hardware]));
    const together = this.#records.sets()
      .map((set) => set.map((identity) => byIdentity.get(identity)))
      .filter((set): set is Hardware[] => !set.includes(undefined));
    const sets = [...this.#present.map((hardware) => [hardware]), ...together];
    const text = cdiSpec(sets, { resource, layout: this.#layout, ownership });
    if (text === undefined) fs.remove(path);
    else if (text !== fs.read(path)) fs.write(path, text);
  }
}
