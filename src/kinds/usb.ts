// The `usb` kind: one physical USB device, with its file in /dev/bus/usb and the device files that
// its drivers made.
//
// Free hardware is named by its serial ("serial-A1B2") if its selector has `serial` and no `port`,
// and otherwise by its port ("0000:00:14.0-usbv2-3.1"). `identity` overrides that. By serial, a
// device that has none, or has that of another match, is not offered. Vendor and product are never
// part of the name, so a Coral keeps its ID when its firmware loads.

import { quote } from "../core/errors.ts";
import { memo } from "../core/memo.ts";
import { MultiMap } from "../core/values.ts";
import { nodesOf, type UsbDevice } from "../host/usb.ts";
import { BY_SERIAL } from "../model/ids.ts";
import type { UsbSource } from "../model/spec.ts";
import type { Kind } from "./kind.ts";
import { type Choice, ChoiceScan, choose, forHolder } from "./node_choice.ts";
import { isSelected } from "./select.ts";
import { suspectsOf } from "./suspects.ts";
import { deviceKeys, findUsbDevice } from "./usb_candidates.ts";
import { matchOf, selectUsb, USB_RULES, usbLabel, usbTraits } from "./usb_rules.ts";

/** Each physical device is one device, named by its port or its serial. */
export const usb: Kind<UsbSource> = {
  scan(host, source) {
    const { devices, misses } = selectUsb(host, source);
    const describe = describer(source);
    const named = new MultiMap<string, UsbDevice>();
    for (const device of devices) {
      named.add(device.port, device);
      if (device.strings?.serial) named.add(BY_SERIAL + device.strings.serial, device);
    }
    const scan = new ChoiceScan();
    for (const device of devices) {
      const { choice, doubt } = describe(device);
      const { name } = choice.hardware;
      const subject = (): string => USB_RULES.subject(device);
      const twin = named.get(name).find((other) => other !== device && other.busNode);
      const reason = whyUnnamed(device, name, twin);
      if (reason) scan.miss({ subject: subject(), reason, name });
      else scan.add(doubt ? { ...choice, problem: choice.problem ?? doubt } : choice, subject);
    }
    return scan.finish(misses);
  },

  find(host, source, granted) {
    const found = findUsbDevice(host, source, granted);
    const keys = [found.keys];
    if (!found.device) {
      const { problem, unsure, evidence } = found;
      return { problem, unsure, keys, suspects: suspectsOf(host, evidence) };
    }
    const { device, sure } = found;
    const { choice } = describer(source)(device);
    // After an edit of `identity`, the resource offers the device under another sort of ID.
    const hasSameSortOfId =
      choice.hardware.name.startsWith(BY_SERIAL) === granted.name.startsWith(BY_SERIAL);
    const selected = isSelected(USB_RULES, source, device) && !choice.unfit && hasSameSortOfId;
    return { ...forHolder(choice, granted), keys, sure, selected };
  },
};

/** Why a selected device cannot be offered under `name`. `twin` is another that has that name. */
function whyUnnamed(device: UsbDevice, name: string, twin?: UsbDevice): string | undefined {
  const { hub, port, strings } = device;
  if (hub) return "it is a hub; select the devices behind it, or all of them with hub";
  if (name === BY_SERIAL && !strings?.unknown) {
    return "it has no serial to be known by; select it by port";
  }
  if (twin === undefined) return undefined;
  const what = name === port ? "port" : `serial ${quote(strings?.serial ?? "")}`;
  return `USB ${twin.name} has the same ${what}; select them by port`;
}

interface Description {
  readonly choice: Choice;
  /** Why it cannot be told whether the resource selects it, or which device it is. */
  readonly doubt: string | undefined;
}

function describer(source: UsbSource): (device: UsbDevice) => Description {
  return memo(source, (device: UsbDevice): Description => {
    const { port, settled, problem } = device;
    const serial = device.strings?.serial;
    const { bySerial, byPort, doubt } = matchOf(source, device);
    const choice = choose({ nodes: nodesOf(device), settled, problem }, source, {
      name: bySerial ? BY_SERIAL + (serial ?? "") : port,
      numa: device.numa,
      label: usbLabel(device),
      keys: deviceKeys(device, { byPort }),
      attributes: { port, serial },
      traits: usbTraits(device),
      variables: { USB_RESOURCE: device.address },
    });
    return { choice, doubt };
  });
}
