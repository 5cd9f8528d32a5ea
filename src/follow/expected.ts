// Guesses the device files that an unplugged USB device will come back as, so that they can be made
// in its container ahead of time.
//
// When a device returns, libusb opens its file under /dev/bus/usb at once. It forgets a device
// whose file is missing for 30 ms, but tries again one that it is not allowed to open. So while a
// device is away, its container has files for the bus's next addresses. The cgroup has no rule for
// them, so the container cannot open one until it is its own device's.

import { attempt } from "../core/errors.ts";
import { isNode } from "../core/file_system.ts";
import { asPrefix, dirname } from "../core/paths.ts";
import type { ContainerNode } from "../delivery/container_view.ts";
import type { HostFiles } from "../delivery/host_files.ts";
import type { BoundId } from "../model/binding.ts";
import { isNamedBy } from "../model/entry.ts";
import { USB_BUS_MAJOR } from "../model/reach.ts";

const BUS_NODE = /^\/dev\/bus\/usb\/\d{3}\/\d{3}$/;
const ADDRESSES = 127;
/** Each file is charged about 1 KiB of the daemon's memory, so not all addresses get one. */
const AHEAD = 16;

/**
 * The files under /dev/bus/usb that the missing USB devices of an ID are likely to come back as.
 */
export function expectedNodes(
  { entry, response, present }: BoundId,
  { fs, hostRoot }: HostFiles,
): ContainerNode[] {
  const missing = response.paths.filter((granted) =>
    BUS_NODE.test(granted.containerPath) && !present?.paths.some((now) => isNamedBy(granted, now))
  );
  if (missing.length === 0) return [];
  const seen = entry.nodes.filter(({ path }) => BUS_NODE.test(path));
  const buses = new Set((seen.length > 0 ? seen : missing).map(({ path }) => dirname(path)));
  const root = asPrefix(hostRoot);
  return [...buses].flatMap((bus) => {
    const now = (attempt(() => fs.list(root + bus)) ?? []).flatMap((name) => {
      const found = attempt(() => fs.entry(`${root}${bus}/${name}`));
      return isNode(found) ? { path: `${bus}/${name}`, stamp: found.stamp } : [];
    });
    // The kernel gives out a bus's addresses in turn, and skips those in use.
    const known = [...now, ...seen.filter(({ path }) => dirname(path) === bus)];
    const last = Number(known.sort((a, b) => b.stamp - a.stamp)[0]?.path.slice(-3) ?? 0);
    return Array.from({ length: ADDRESSES }, (_, i) => busNode(bus, (last + i) % ADDRESSES + 1))
      .filter(({ containerPath }) => !known.some(({ path }) => path === containerPath))
      .slice(0, AHEAD);
  });
}

function busNode(bus: string, address: number): ContainerNode {
  const path = `${bus}/${String(address).padStart(3, "0")}`;
  const minor = (Number(bus.slice(-3)) - 1) * (ADDRESSES + 1) + address - 1;
  const owner = { mode: 0o600, uid: 0, gid: 0 };
  const entry = { type: "char", major: USB_BUS_MAJOR, minor, stamp: 0, ...owner } as const;
  return { containerPath: path, node: { path, entry }, permissions: "" };
}
