import { quote } from "../core/errors.ts";
import { MultiMap } from "../core/values.ts";
import type { Host } from "../host/host.ts";
import type { UsbDevice } from "../host/usb.ts";
import type { DevicePath, Hardware, Miss } from "../model/hardware.ts";
import type { NodeKind, UsbSelector, UsbSource } from "../model/spec.ts";
import { collisionIn, nodePath, numbersOf } from "./device_path.ts";
import { type Kind, memo } from "./kind.ts";
import { meets, type Rules, select } from "./select.ts";
import { identifyUsb, usbKeys, usbSuspects } from "./usb_identity.ts";

/** How the name of a device that goes by its serial begins. */
export const BY_SERIAL = "serial-";
const SETTLING = "its drivers are still making its nodes";

const RULES: Rules<UsbDevice, keyof UsbSelector> = {
  bus: "USB",
  none: "no USB device matches",
  passes(device, key, wanted) {
    if (key === "port") return device.aliases.includes(wanted);
    if (key !== "serial") return device[key] === wanted;
    const { strings } = device;
    return strings && strings.unknown === undefined ? strings.serial === wanted : undefined;
  },
  isNear: ({ hub }, passed) => !hub && passed.length > 0,
  valueOf: (device, key) => key === "serial" ? device.strings?.serial : device[key],
  subject: ({ name, vendor, product }) => `USB ${name} (${vendor}:${product})`,
};

/** The USB devices that meet any selector, or may meet one once their serial can be read. */
export function selectUsb(
  host: Host,
  selectors: readonly UsbSelector[],
  misses: Miss[],
): UsbDevice[] {
  const find = (test: (device: UsbDevice) => boolean) => host.usb.withStrings(test);
  return select(host.usb, { rules: RULES, selectors, misses, find });
}

/** Whether a device meets a selector, or may. */
export function meetsUsb(selector: UsbSelector, device: UsbDevice): boolean {
  return meets(RULES, selector, device);
}

/** Each physical device is one device, named by its port or its serial. */
export const usb: Kind<UsbSource> = {
  scan(host, source) {
    const misses: Miss[] = [], hardware: Hardware[] = [], reserved: Hardware[] = [];
    const devices = selectUsb(host, source.selectors, misses), describe = describer(source);
    const named = new MultiMap<string, UsbDevice>();
    for (const device of devices) {
      named.add(device.port, device);
      if (device.strings?.serial) named.add(BY_SERIAL + device.strings.serial, device);
    }
    for (const device of devices) {
      const { found, unready } = describe(device), { name } = found;
      const miss = (reason: string) =>
        misses.push({ subject: RULES.subject(device), reason, name });
      const twin = named.get(name).find((other) => other !== device && other.busNode);
      if (device.hub) miss("it is a hub; select the devices behind it");
      else if (name === BY_SERIAL && !device.strings?.unknown) {
        miss("it has no serial to be known by; select it by port");
      } else if (twin) {
        const what = name === device.port
          ? "port"
          : `serial ${quote(device.strings?.serial ?? "")}`;
        miss(`USB ${twin.name} has the same ${what}; select them by port`);
      } else if (unready) {
        miss(unready);
        reserved.push(found);
      } else hardware.push(found);
    }
    return { hardware, misses, reserved };
  },

  find(host, source, granted) {
    const verdict = identifyUsb(host, granted, {
      matches: (device) => source.selectors.some((selector) => meetsUsb(selector, device)),
      byPort: (device) => describer(source)(device).found.keys?.byPort === true,
    });
    const { device, keys } = verdict;
    if (!device) {
      return { problem: verdict.problem, keys: [keys], suspects: usbSuspects(host, keys) };
    }
    const { found, matches, unfit } = describer(source)(device);
    // A holder need not wait for nodes that it was not granted.
    const whole = granted.paths.length > 0 &&
      granted.paths.every(({ role }) => found.paths.some((path) => path.role === role));
    const settling = !device.settled && !device.problem && !whole;
    const problem = device.problem ?? (settling ? SETTLING : unfit);
    return {
      hardware: problem ? { ...found, problem } : found,
      keys: [keys],
      sure: verdict.sure,
      selected: matches && !unfit &&
        found.name.startsWith(BY_SERIAL) === granted.name.startsWith(BY_SERIAL),
      settling,
    };
  },
};

interface Description {
  readonly found: Hardware;
  readonly matches: boolean;
  /** Why the config's container paths do not suit it. */
  readonly unfit: string | undefined;
  /** Why it cannot be offered yet. */
  readonly unready: string | undefined;
}

function describer(source: UsbSource): (device: UsbDevice) => Description {
  const { identity, count, containerPaths } = source;
  return memo(source, (device: UsbDevice): Description => {
    const met = source.selectors.filter((selector) => meetsUsb(selector, device));
    const { port, vendor, product, strings: { serial, label = "", unknown } = {} } = device;
    // A selector with both a serial and a port tells clones apart, and only the port can name them.
    const bySerial = identity ? identity === "serial" : met.some((s) => s.serial && !s.port);
    const byPort = met.length > 0 && !bySerial && (identity === "port" || met.some((s) => s.port));
    const paths = pathsOf(device, source), kinds = Object.keys(containerPaths);
    const unfit = kinds.length > 0 && !paths.some(({ required }) => required)
      ? `it has no ${kinds.join(" or ")} node for containerPath; is its driver loaded?`
      : collisionIn(paths);
    const lacking = device.busNode ? device.nodes.find(({ node }) => !node)?.path : device.busPath;
    const doubt = unknown && (!byPort || met.some((selector) => selector.serial));
    const unready = device.problem ??
      (doubt ? `its serial cannot be read: ${unknown}` : undefined) ??
      (device.settled ? unfit : lacking ? `${lacking} has not appeared` : unfit ?? SETTLING);
    const found: Hardware = {
      name: bySerial ? BY_SERIAL + (serial ?? "") : port,
      count,
      paths,
      numa: device.numa,
      label: `${label} (${vendor}:${product})`.trim(),
      keys: { ...usbKeys(device), byPort: byPort || undefined },
      attributes: { port, serial },
      variables: { USB_RESOURCE: device.address },
    };
    return { found, matches: met.length > 0, unfit, unready };
  });
}

function pathsOf(device: UsbDevice, { containerPaths, permissions }: UsbSource): DevicePath[] {
  const bus = { node: device.busNode, kind: "bus", role: "bus" };
  return [bus, ...device.nodes].flatMap(({ node, kind, role }) => {
    if (node === undefined) return [];
    const required = Object.hasOwn(containerPaths, kind);
    const containerPath = required ? containerPaths[kind as NodeKind] : undefined;
    const path = { ...nodePath(node, { containerPath, permissions }), role, required };
    return role === "bus" ? { ...path, covers: numbersOf(device), moves: !required } : path;
  });
}
