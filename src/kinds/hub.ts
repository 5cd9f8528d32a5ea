// The `hub` kind: a USB hub with all that is behind it, such as a test bench's probe and UART. The
// hub is known as any USB device is, and its pod gets whatever is in the ports that it was granted,
// unless another pod or an earlier resource has it. A hub is named by its port on the USB 2 bus, so
// the two halves of a USB 3 hub have one ID.

import { presentNodes } from "../host/device_nodes.ts";
import type { Host } from "../host/host.ts";
import { nodesOf, type UsbDevice } from "../host/usb.ts";
import { compare } from "../model/compare.ts";
import type { Granted } from "../model/finding.ts";
import type { Hardware } from "../model/hardware.ts";
import { evidenceIn } from "../model/keys.ts";
import type { HubSource } from "../model/spec.ts";
import { usbEvidence } from "./evidence.ts";
import { type Behind, hubDescriber } from "./hub_nodes.ts";
import { hasLasted } from "./identify.ts";
import type { Kind } from "./kind.ts";
import { ChoiceScan, forHolder } from "./node_choice.ts";
import { overlapsExcluded } from "./reach.ts";
import { isSelected, meets, OVERLAPS_EXCLUDED } from "./select.ts";
import { suspectsOf } from "./suspects.ts";
import { deviceKeys, findUsbDevice } from "./usb_candidates.ts";
import { selectUsb, USB_RULES } from "./usb_rules.ts";

const RULES: typeof USB_RULES = {
  ...USB_RULES,
  none: "no USB hub matches",
  isNear: (device, passed) => isHub(device) && passed.length > 0,
};

/** Each USB hub is one device with all that is behind it, named by its port. */
export const hub: Kind<HubSource> = {
  scan(host, source) {
    const { devices, misses } = selectUsb(host, source, RULES);
    const isExcluded = exclusionTest(host, source);
    const describe = hubDescriber(host, source, devices.filter(isHub));
    const seenHalves = new Set<UsbDevice>();
    const givenPaths = new Set<string>();
    const scan = new ChoiceScan();
    for (const device of devices) {
      if (seenHalves.has(device)) continue;
      const subject = (): string => RULES.subject(device);
      if (!isHub(device)) {
        const reason = device.hub
          ? "it is a controller's root hub; select the controller with pci"
          : "it is not a hub; select it with usb";
        // A maker of hubs also makes card readers.
        scan.miss({ subject: subject(), reason, minor: devices.some(isHub) });
        continue;
      }
      const { choice, halves, doubt } = describe(device);
      for (const half of halves) seenHalves.add(half);
      if (isExcluded(choice.hardware)) {
        scan.miss({ subject: subject(), reason: OVERLAPS_EXCLUDED, name: choice.hardware.name });
        continue;
      }
      // Most hubs with many ports are two chips, one behind the other. The inner one comes with the
      // outer.
      const paths = choice.hardware.paths.map(({ path }) => path);
      if (paths.length > 0 && paths.every((path) => givenPaths.has(path))) continue;
      const isEmpty = choice.settled && choice.nodes.every(({ kind }) => kind === "hub");
      const emptiness = isEmpty && !source.nodes ? "nothing is behind it" : undefined;
      scan.add({ ...choice, problem: choice.problem ?? doubt ?? emptiness }, subject);
      if (!choice.unfit) { for (const path of paths) givenPaths.add(path); }
    }
    return scan.finish(misses);
  },

  // The first keys are the hub's own. The rest are of the devices in the ports that the pod was
  // granted.
  find(host, source, granted) {
    const found = findUsbDevice(host, source, granted);
    const [, ...before] = granted.keys;
    if (!found.device) {
      const keys = [found.keys, ...before];
      const suspects = keys.flatMap((one) => suspectsOf(host, evidenceIn(one)));
      return { problem: found.problem, unsure: found.unsure, keys, suspects };
    }
    const { device } = found;
    const { choice, behind } = hubDescriber(host, source, [device])(device);
    const held = behind.filter(({ prefix }) =>
      granted.paths.some(({ role }) => role?.startsWith(prefix))
    );
    const heldKeys = held.map(({ device, prefix }) => ({ ...deviceKeys(device), place: prefix }));
    const awayKeys = before.filter(({ place }) => !held.some(({ prefix }) => prefix === place));
    return {
      ...forHolder(choice, granted),
      keys: [found.keys, ...heldKeys, ...awayKeys],
      // What is in the hub's ports now may be another pod's, unless it is what was there before.
      sure: found.sure && held.every((one) => isAsGranted(one, granted)),
      selected: isSelected(RULES, source, device) && !choice.unfit &&
        !exclusionTest(host, source)(choice.hardware),
    };
  },
};

/** Whether a device behind a hub is the one that was in that port of the hub before. */
function isAsGranted({ device, prefix }: Behind, granted: Granted): boolean {
  if (hasLasted(presentNodes(nodesOf(device)), granted)) return true;
  const keys = granted.keys.find(({ place }) => place === prefix);
  if (keys === undefined) return false;
  // Its place is its port on the hub, which moves with the hub.
  const before = evidenceIn({ ...keys, port: device.sockets[0] });
  return compare(before, { evidence: usbEvidence(device), lasted: false }).is === "same";
}

/** A controller's root hub does not count. */
function isHub({ hub, name }: UsbDevice): boolean {
  return hub && !name.startsWith("usb");
}

/** A test for hardware that overlaps an excluded device, or anything behind an excluded hub. */
function exclusionTest(host: Host, source: HubSource): (hardware: Hardware) => boolean {
  const { exclude } = source;
  if (exclude === undefined) return () => false;
  const devices = host.usb.withStrings((device) => meets(RULES, exclude, device) !== false)
    .filter((device) => meets(RULES, exclude, device));
  const describe = hubDescriber(host, source, devices.filter(isHub));
  const nodes = devices.flatMap((device) =>
    isHub(device) ? describe(device).choice.nodes : nodesOf(device)
  );
  return overlapsExcluded(host, { nodes: presentNodes(nodes) });
}
