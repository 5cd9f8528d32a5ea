// Scans a host for `nodeplug scan`. Every USB device, PCI function, mediated device and device file
// ends up in some entry, whether or not it is offered, and no two resources overlap. No device is
// opened.

import { attempt } from "../core/errors.ts";
import { groupBy } from "../core/values.ts";
import type { Host } from "../host/host.ts";
import { type Entry, unusable } from "./entry.ts";
import { Functions } from "./functions.ts";
import { withDistinctNames } from "./names.ts";
import { nodesFor } from "./needs.ts";
import { nodeEntries } from "./nodes.ts";
import { pciEntries } from "./pci.ts";
import { usbEntries } from "./usb.ts";
import { mdevEntries, vfioEntries } from "./vfio.ts";

const STATUSES = ["offered", "commented-out", "not-recognised"];

/** The entries for a host, with the offered resources first. It closes the host afterwards. */
export function survey(host: Host): Promise<Entry[]> {
  return entriesOf(host).finally(() => host.close());
}

async function entriesOf(host: Host): Promise<Entry[]> {
  const active = attempt(() => host.sys.read("/sys/class/tty/console/active"));
  const consoles = new Set(active?.split(/\s+/).map((name) => `/dev/${name}`));
  const functions = new Functions(host);
  const whole = [
    ...await usbEntries(host, consoles),
    ...vfioEntries(host, functions),
    ...mdevEntries(host),
  ];
  const described = new Set(whole.flatMap(({ hardware }) => hardware.flatMap((p) => p.nodes)));
  const found = [...whole, ...nodeEntries(host, { functions, consoles, described })];
  const addresses = new Set(found.flatMap(({ hardware }) => hardware.map((p) => p.address)));
  const all = [...found, ...pciEntries(host, functions, addresses), ...unreadable(host)];

  const written = withDistinctNames(all.filter(({ name }) => name)).map((entry) => {
    const paths = (entry.config?.with ?? []) as readonly string[];
    return { ...entry, shared: paths.flatMap((path) => nodesFor(host, path)) };
  });
  const shared = new Set(written.flatMap(({ shared }) => shared));
  const isShared = ({ hardware }: Entry): boolean => shared.has(hardware[0]?.nodes[0] ?? "");
  const listed = merged(all.filter((entry) => !entry.name && !isShared(entry)));
  const key = ({ status, name, about, reason }: Entry): string =>
    [+!name, STATUSES.indexOf(status), name ?? about.toLowerCase(), reason].join(" ");
  return [...written, ...listed].sort((a, b) => key(a) < key(b) ? -1 : 1);
}

/** Hardware that is only listed takes one entry for each reason. */
function merged(entries: readonly Entry[]): Entry[] {
  return [...groupBy(entries, ({ about, reason }) => `${about}\0${reason}`).values()]
    .map((same) => ({ ...same[0], hardware: same.flatMap(({ hardware }) => hardware) }));
}

function unreadable({ usb, pci, mdev }: Host): Entry[] {
  return Object.entries({ usb, pci, mdev }).flatMap(([bus, devices]) =>
    [...devices.unreadable()].map(([address, error]) =>
      unusable(`Device on ${bus}`, `it cannot be read: ${error}`, { bus, address, nodes: [] })
    )
  );
}
