// The ways into this folder: what a resource selects now, and what has become of one grant. Each
// runs the resource's kind, and then adds what all kinds share: what its device files give access
// to, and the paths and mounts that come with each device.

import { attempt } from "../core/errors.ts";
import type { Host } from "../host/host.ts";
import type { Finding, Granted } from "../model/finding.ts";
import type { Hardware } from "../model/hardware.ts";
import type { Keys } from "../model/keys.ts";
import { ownNodes } from "../model/reach.ts";
import { entryFor } from "../model/responses.ts";
import type { Scan } from "../model/scan.ts";
import type { ResourceSpec, Source } from "../model/spec.ts";
import { findAccompanied, scanAccompanied } from "./accompanied.ts";
import { bundle } from "./bundle.ts";
import { devices } from "./devices.ts";
import { entry } from "./entry.ts";
import { groups } from "./groups.ts";
import { hub } from "./hub.ts";
import type { Kind } from "./kind.ts";
import { mdev } from "./mdev.ts";
import { path } from "./path.ts";
import { pci } from "./pci.ts";
import { findWithReach, scanWithReach } from "./reach.ts";
import { sysfs } from "./sysfs.ts";
import { usb } from "./usb.ts";
import { vfio } from "./vfio.ts";

const KINDS: { [S in Source as S["kind"]]: Kind<S> } = {
  path,
  bundle,
  usb,
  hub,
  pci,
  sysfs,
  vfio,
  mdev,
  groups,
  entry,
  devices,
};

/** All that a resource selects now, with what comes with each device. */
export function scanFor(host: Host, spec: ResourceSpec): Scan {
  const kind: Kind<Source> = KINDS[spec.source.kind];
  return scanAccompanied(host, spec, scanWithReach(host, kind.scan(host, spec.source)));
}

/** What has become of one piece of a resource's granted hardware. */
export function findFor(host: Host, spec: ResourceSpec, granted: Granted): Finding {
  const kind: Kind<Source> = KINDS[spec.source.kind];
  const own = { ...granted, paths: granted.paths.filter(({ shared }) => !shared) };
  const finding = findWithReach(host, kind.find(host, spec.source, own));
  return findAccompanied(host, spec, granted, finding);
}

/** The ways to know some hardware again. They come from a search for it, as if it were granted. */
export function keysFor(host: Host, spec: ResourceSpec, hardware: Hardware): readonly Keys[] {
  const { paths } = hardware;
  const granted = { ...entryFor(spec, hardware), nodes: ownNodes(paths), paths };
  return attempt(() => findFor(host, spec, granted))?.keys ?? [];
}
