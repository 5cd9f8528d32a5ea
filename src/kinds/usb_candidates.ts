// Where to look for a granted device that was on USB: in its port, and wherever its serial shows.
// The search reads only the host's cache, so its cost does not follow the number of devices.

import { presentNodes } from "../host/device_nodes.ts";
import type { Host } from "../host/host.ts";
import { nodesOf, type UsbDevice, usbModel } from "../host/usb.ts";
import { type Evidence, hasOwnName, sharePort, type UsbEvidence } from "../model/evidence.ts";
import type { Granted } from "../model/finding.ts";
import { evidenceIn, HUB, type Keys, usbKeys } from "../model/keys.ts";
import type { HubSource, UsbSource } from "../model/spec.ts";
import { usbEvidence } from "./evidence.ts";
import { type Candidate, hasLasted, type Identified, identify, withClones } from "./identify.ts";
import { meets } from "./select.ts";
import { matchOf, USB_RULES } from "./usb_rules.ts";

/** The USB devices that are in a granted one's port, or have its serial, or may have it. */
export function usbRelatives(host: Host, granted: UsbEvidence): UsbDevice[] {
  return host.usb.withStrings((device) => isRelative(granted, device));
}

/**
 * The USB devices that may have a granted part, such as a tty, and the part's evidence, marked as
 * cloned if two of them show its serial. A twin counts even before a driver has made that part of
 * it.
 */
export function usbOwners(
  host: Host,
  part: Evidence,
): { owners: UsbDevice[]; evidence: Evidence } {
  const { usb } = part;
  if (usb === undefined) return { owners: [], evidence: part };
  const owners = host.usb.withStrings((device) =>
    isRelative(usb, device) && (sharePort(usb, device) || isModel(usb, device))
  );
  if (hasOwnName(part) || part.cloned) return { owners, evidence: part };
  const sightings = owners.map((device) => ({ evidence: usbEvidence(device), lasted: false }));
  return {
    owners,
    evidence: { ...part, cloned: withClones({ bus: "usb", usb }, sightings).cloned },
  };
}

/**
 * Tells which whole device a grant of a `usb` or `hub` resource stands for, and gives its new keys.
 */
export function findUsbDevice(
  host: Host,
  source: UsbSource | HubSource,
  granted: Granted,
): Identified<UsbDevice> & { readonly keys: Keys } {
  const [keys = {}] = granted.keys;
  const before = evidenceIn(keys);
  const { usb = {} } = before;
  const isSelected = (device: UsbDevice): boolean =>
    meets(USB_RULES, source.selectors, device) !== false;
  const lasted = (device: UsbDevice): boolean => hasLasted(presentNodes(nodesOf(device)), granted);
  // Only a device that could be taken is asked for its serial.
  const isCandidate = (device: UsbDevice): boolean => {
    if (device.hub !== (keys.family === HUB)) return false;
    if (sharePort(usb, device)) return true;
    if (device.busNode && hasLasted([device.busNode], granted)) return true;
    return !keys.byPort && isRelative(usb, device) && (isModel(usb, device) || isSelected(device));
  };
  // If the ledger had no record of the ID, as after an upgrade from release 0.1.0, only the port in
  // the ID is known. Whatever matches there is then taken for the device.
  const isAdopted = usb.model === undefined && usb.port !== undefined;

  const candidates = host.usb.withStrings(isCandidate).filter(({ busNode }) => busNode)
    .map((device): Candidate<UsbDevice> => ({
      device,
      evidence: usbEvidence(device),
      nodes: presentNodes(nodesOf(device)),
      lasted: lasted(device),
      selected: isSelected(device),
      byPort: isAdopted ? isSelected(device) : matchOf(source, device).byPort,
    }));
  const found = identify(before, candidates);
  if (!found.device) return { ...found, keys: { ...keys, cloned: found.evidence.cloned } };
  const { byPort } = matchOf(source, found.device);
  const sure = found.sure && (!isAdopted || lasted(found.device));
  return { ...found, sure, keys: deviceKeys(found.device, { byPort, evidence: found.evidence }) };
}

/** The keys of a whole USB device. */
export function deviceKeys(
  device: UsbDevice,
  { byPort = false, evidence = usbEvidence(device) } = {},
): Keys {
  return {
    ...usbKeys(evidence),
    family: device.hub ? HUB : undefined,
    byPort: byPort || undefined,
  };
}

function isRelative(granted: UsbEvidence, device: UsbDevice): boolean {
  const { strings } = device;
  const mayHaveSerial = !strings || !!strings.unknown || strings.serial === granted.serial;
  return sharePort(granted, device) || (granted.serial !== undefined && mayHaveSerial);
}

function isModel({ model }: UsbEvidence, device: UsbDevice): boolean {
  return model === usbModel(device);
}
