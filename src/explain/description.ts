// Says which device some hardware is in a person's terms: its model, its serial and where it is
// plugged in.

import { attempt } from "../core/errors.ts";
import type { Host } from "../host/host.ts";
import { usbDeviceAbove } from "../host/names.ts";
import { Ranks } from "../host/place.ts";
import { evidenceOfNode } from "../kinds/evidence.ts";
import type { Binding } from "../model/binding.ts";
import type { Evidence } from "../model/evidence.ts";
import type { Hardware } from "../model/hardware.ts";
import { evidenceIn, type Keys } from "../model/keys.ts";
import { ownNodes } from "../model/reach.ts";
import type { ResourceSpec } from "../model/spec.ts";
import type { Description } from "./explanation.ts";

/** How long a device has to say its serial. One that is stuck is waited for only once. */
const PATIENCE_MS = 500;

/** What a description is made from. */
interface Known {
  readonly evidence: Evidence;
  readonly label: string | undefined;
  readonly files: readonly string[];
  readonly path?: string | undefined;
  readonly byPort?: boolean | undefined;
}

/** Describes hardware that is there. It is for one look at the host. */
export class Describer {
  readonly #host: Host;
  readonly #ranks: Ranks;

  constructor(host: Host) {
    this.#host = host;
    this.#ranks = new Ranks(host.sys);
  }

  async describe(spec: ResourceSpec, hardware: Hardware): Promise<Description> {
    let known = this.#read(spec, hardware);
    const { reads } = this.#host.usb;
    if (known.evidence.unread && reads.busy) {
      await reads.finished(PATIENCE_MS, new AbortController().signal);
      known = this.#read(spec, hardware);
    }
    return descriptionOf(known);
  }

  /**
   * A `path` or `bundle` resource reads no sysfs to find its devices, so for those it is read here.
   */
  #read(spec: ResourceSpec, hardware: Hardware): Known {
    const known = recorded(spec, hardware), [node] = ownNodes(hardware.paths);
    if (known.label !== undefined || node === undefined) return known;
    const host = this.#host;
    return attempt(() => {
      const evidence = hardware.keys ? known.evidence : evidenceOfNode(host, node, this.#ranks);
      const usbName = evidence.usb && usbDeviceAbove(host.sys.deviceOf(node.entry) ?? "");
      const name = usbName && host.usb.answered(usbName)?.strings?.label;
      return { ...known, evidence, label: name ? `${name} (${evidence.usb?.model})` : undefined };
    }) ?? known;
  }
}

/**
 * Describes free hardware that has gone. Its device files may be another's by now, so the host is
 * not read.
 */
export function describeGone(spec: ResourceSpec, hardware: Hardware): Description {
  return descriptionOf(recorded(spec, hardware));
}

/**
 * Describes a pod's hardware as it was last recorded. Of a bundle, it is the part that has gone.
 */
export function describeGranted({ entry, lasting }: Binding, host: Host): Description {
  const { spec, label, keys: parts, nodes } = entry;
  const keys = parts.find(({ path }) => path && !host.tree.resolve(path)) ?? parts[0];
  const lasts = (file: string): number => Number(lasting.some(({ path }) => path === file));
  const files = nodes.map(({ path }) => path).sort((a, b) => lasts(a) - lasts(b));
  return descriptionOf(knownOf(spec, { label, keys, files, path: keys?.path }));
}

/** The description of something of which only a name is known. */
export function describeName(label: string | undefined): Description {
  return descriptionOf({ evidence: {}, label, files: [] });
}

function recorded(spec: ResourceSpec, { label, keys, paths }: Hardware): Known {
  const files = ownNodes(paths).map(({ path }) => path);
  return knownOf(spec, { label, keys, files, path: paths[0]?.path });
}

function knownOf(
  { source }: ResourceSpec,
  { label, keys = {}, files, path }: Pick<Known, "label" | "files" | "path"> & {
    keys: Keys | undefined;
  },
): Known {
  // The label of a `sysfs` device has the kernel's name for it, such as sdb, which a replug
  // changes.
  const lasting = source.kind === "sysfs" ? undefined : label;
  const goesByPaths = source.kind === "path" || source.kind === "bundle";
  return {
    evidence: evidenceIn(keys),
    label: lasting,
    files,
    path: goesByPaths ? path : undefined,
    byPort: keys.byPort,
  };
}

function descriptionOf({ evidence, label, files, path, byPort }: Known): Description {
  const { usb, address, cloned } = evidence;
  const model = evidence.model ?? usb?.model ?? evidence.card;
  const serial = evidence.serial ?? evidence.unitSerial ?? usb?.serial ?? evidence.wwid;
  // Every USB device has a file in /dev/bus/usb, so any other file says more about what it is.
  const isBusNode = (path: string): number => Number(path.startsWith("/dev/bus/usb/"));
  // A pod that has a device by a path gets it back only at that path. A by-id link is the
  // exception, since udev makes it wherever the device is plugged in.
  const isTied = byPort ?? (path !== undefined && !path.includes("/by-id/"));
  return {
    label: evidence.model ?? label?.replace(/^\((.*)\)$/, "$1") ?? model,
    model,
    serial,
    address,
    port: usb?.port,
    files: files.toSorted((a, b) => isBusNode(a) - isBusNode(b)),
    path,
    knownBy: serial !== undefined && !cloned && !isTied ? "serial" : "place",
  };
}
