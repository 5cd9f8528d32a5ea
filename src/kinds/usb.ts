import { quote } from "../core/errors.ts";
import { memo } from "../core/memo.ts";
import { MultiMap } from "../core/values.ts";
import { nodesOf, type UsbDevice } from "../host/usb.ts";
import type { UsbSource } from "../model/spec.ts";
import type { Kind } from "./kind.ts";
import { type Choice, ChoiceScan, choose, forHolder } from "./node_choice.ts";
import { isSelected, meets } from "./select.ts";
import { identifyUsb, usbKeys, usbSuspects } from "./usb_identity.ts";
import { matchOf, selectUsb, USB_RULES, usbTraits } from "./usb_rules.ts";

/** How the name of a device that goes by its serial begins. */
export const BY_SERIAL = "serial-";

/** Each physical device is one device, named by its port or its serial. */
export const usb: Kind<UsbSource> = {
  scan(host, source) {
    const { devices, misses } = selectUsb(host, source), describe = describer(source);
    const scan = new ChoiceScan(), named = new MultiMap<string, UsbDevice>();
    for (const device of devices) {
      named.add(device.port, device);
      if (device.strings?.serial) named.add(BY_SERIAL + device.strings.serial, device);
    }
    for (const device of devices) {
      const { choice, doubt } = describe(device), { name } = choice.hardware;
      const subject = (): string => USB_RULES.subject(device);
      const miss = (reason: string): void => scan.miss({ subject: subject(), reason, name });
      const twin = named.get(name).find((other) => other !== device && other.busNode);
      if (device.hub) miss("it is a hub; select the devices behind it, or all of them with hub");
      else if (name === BY_SERIAL && !device.strings?.unknown) {
        miss("it has no serial to be known by; select it by port");
      } else if (twin) {
        const what = name === device.port
          ? "port"
          : `serial ${quote(device.strings?.serial ?? "")}`;
        miss(`USB ${twin.name} has the same ${what}; select them by port`);
      } else scan.add(doubt ? { ...choice, problem: choice.problem ?? doubt } : choice, subject);
    }
    return scan.finish(misses);
  },

  find(host, source, granted) {
    const verdict = identifyUsb(host, granted, {
      matches: (device) => meets(USB_RULES, source.selectors, device) !== false,
      byPort: (device) => matchOf(source, device).byPort,
    });
    const { device, keys } = verdict;
    if (!device) {
      const { problem, unsure } = verdict;
      return { problem, unsure, keys: [keys], suspects: usbSuspects(host, keys) };
    }
    const { choice } = describer(source)(device);
    return {
      ...forHolder(choice, granted),
      keys: [keys],
      sure: verdict.sure,
      selected: isSelected(USB_RULES, source, device) && !choice.unfit &&
        choice.hardware.name.startsWith(BY_SERIAL) === granted.name.startsWith(BY_SERIAL),
    };
  },
};

interface Description {
  readonly choice: Choice;
  readonly doubt: string | undefined;
}

function describer(source: UsbSource): (device: UsbDevice) => Description {
  return memo(source, (device: UsbDevice): Description => {
    const { port, vendor, product, settled, problem, strings: { serial, label = "" } = {} } =
      device;
    const { bySerial, byPort, doubt } = matchOf(source, device);
    const choice = choose({ nodes: nodesOf(device), settled, problem }, source, {
      name: bySerial ? BY_SERIAL + (serial ?? "") : port,
      numa: device.numa,
      label: `${label} (${vendor}:${product})`.trim(),
      keys: { ...usbKeys(device), byPort: byPort || undefined },
      attributes: { port, serial },
      traits: usbTraits(device),
      witness: device.busPath,
      variables: { USB_RESOURCE: device.address },
    });
    return { choice, doubt };
  });
}
