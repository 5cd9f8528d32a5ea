// Works out which of udev's events a running container is to be sent, for a resource with `udev`
// and `follow`. The daemon cannot hear the host's own events from its pod, and would have to pick
// the container's out of them anyway. So it compares what the container was last told with what it
// has now.
//
// So there is no "bind" or "unbind", no event for a device that has no device file, and a "change"
// only when udev's record has changed. After a replug while the daemon was down, the container
// hears the "add" and not the "remove", and hears nothing if the device has the same numbers as
// before.

import { equal } from "../core/values.ts";
import type { UdevDevice } from "../model/udev.ts";

/** One event, as udev would have sent it. */
export interface Uevent {
  readonly action: "add" | "change" | "remove";
  readonly device: UdevDevice;
}

/** The events to send, and what the container knows once it has had them. */
interface News {
  readonly events: readonly Uevent[];
  readonly known: readonly UdevDevice[];
}

/**
 * The events that bring a container from what it knows to what it has. A device file is news only
 * once udev has finished with it. As in the kernel, a device comes before its parts and goes after
 * them.
 */
export function newsFor(known: readonly UdevDevice[], present: readonly UdevDevice[]): News {
  const inOrder = (devices: readonly UdevDevice[]): UdevDevice[] =>
    devices.toSorted((a, b) => a.directory < b.directory ? -1 : 1);
  const gone = known.filter((device) => !present.some((now) => isSameFile(device, now)));
  const events: Uevent[] = inOrder(gone).reverse().map((device) => ({ action: "remove", device }));
  const next: UdevDevice[] = [];
  for (const device of inOrder(present)) {
    const before = known.find((other) => isSameFile(other, device));
    if (device.state !== "ready") {
      if (before) next.push(before);
      continue;
    }
    next.push(device);
    if (before === undefined) events.push({ action: "add", device });
    else if (!equal(before.record, device.record)) events.push({ action: "change", device });
  }
  return { events, known: next };
}

/** A replug can bring a device back with the same name and numbers, but its device file is new. */
function isSameFile({ node: a }: UdevDevice, { node: b }: UdevDevice): boolean {
  return a.path === b.path && a.entry.stamp === b.entry.stamp;
}
