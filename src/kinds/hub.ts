import { equal } from "../core/values.ts";
import type { Host } from "../host/host.ts";
import { nodesOf, type UsbDevice } from "../host/usb.ts";
import type { Keys } from "../model/hardware.ts";
import type { HubSource } from "../model/spec.ts";
import { hubDescriber } from "./hub_nodes.ts";
import type { Kind } from "./kind.ts";
import { ChoiceScan, forHolder, givesAny, hasGrantedNode, numbersOf } from "./node_choice.ts";
import { isSelected, meets, OVERLAPS_EXCLUDED } from "./select.ts";
import { identifyUsb, usbKeys, usbSuspects } from "./usb_identity.ts";
import { matchOf, selectUsb, USB_RULES } from "./usb_rules.ts";

const RULES: typeof USB_RULES = {
  ...USB_RULES,
  none: "no USB hub matches",
  isNear: (device, passed) => isHub(device) && passed.length > 0,
};

/** Each USB hub is one device with all that is behind it, named by its port. */
export const hub: Kind<HubSource> = {
  scan(host, source) {
    const { devices, misses } = selectUsb(host, source, RULES);
    const scan = new ChoiceScan(), seen = new Set<UsbDevice>(), given = new Set<string>();
    const excluded = excludedNodes(host, source);
    const describe = hubDescriber(host, source, devices.filter(isHub));
    for (const device of devices) {
      if (seen.has(device)) continue;
      const subject = (): string => RULES.subject(device);
      if (!isHub(device)) {
        const reason = device.hub
          ? "it is a controller's root hub; select the controller with pci"
          : "it is not a hub; select it with usb";
        // A maker of hubs also makes card readers.
        scan.miss({ subject: subject(), reason, minor: devices.some(isHub) });
        continue;
      }
      const { choice, halves, doubt } = describe(device), { name } = choice.hardware;
      for (const half of halves) seen.add(half);
      const own = choice.hardware.paths.map(({ path }) => path);
      if (givesAny(choice, excluded)) {
        scan.miss({ subject: subject(), reason: OVERLAPS_EXCLUDED, name });
      } // Most hubs with many ports are two chips, one behind the other.
      else if (own.length === 0 || !own.every((path) => given.has(path))) {
        const isEmpty = choice.settled && choice.nodes.every(({ kind }) => kind === "hub");
        const problem = choice.problem ?? doubt ??
          (isEmpty && !source.nodes ? "nothing is behind it" : undefined);
        scan.add({ ...choice, problem }, subject);
        for (const path of choice.unfit ? [] : own) given.add(path);
      }
    }
    return scan.finish(misses);
  },

  find(host, source, granted) {
    const verdict = identifyUsb(host, granted, {
      matches: (device) => meets(RULES, source.selectors, device) !== false,
      byPort: (device) => matchOf(source, device).byPort,
    });
    const { device } = verdict, [, ...before] = granted.keys;
    if (!device) {
      const keys = [verdict.keys, ...before];
      const suspects = keys.flatMap((keys) => usbSuspects(host, keys));
      return { problem: verdict.problem, unsure: verdict.unsure, keys, suspects };
    }
    const { choice, behind } = hubDescriber(host, source, [device])(device);
    // What is in the hub's ports now may be another pod's, unless it is what was there before.
    const held = behind.filter(({ prefix }) =>
      granted.paths.some(({ role }) => role?.startsWith(prefix))
    ).map(({ device, prefix }) => ({ device, keys: { ...usbKeys(device), place: prefix } }));
    const isKnown = ({ device, keys }: { device: UsbDevice; keys: Keys }): boolean =>
      hasGrantedNode(nodesOf(device), granted) ||
      before.some((old) => equal({ ...old, port: keys.port }, keys));
    const away = before.filter(({ place }) => !held.some(({ keys }) => keys.place === place));
    return {
      ...forHolder(choice, granted),
      keys: [verdict.keys, ...held.map(({ keys }) => keys), ...away],
      sure: verdict.sure && held.every(isKnown),
      selected: isSelected(RULES, source, device) && !choice.unfit &&
        !givesAny(choice, excludedNodes(host, source)),
    };
  },
};

function isHub({ hub, name }: UsbDevice): boolean {
  return hub && !name.startsWith("usb");
}

/** The numbers of the nodes of each device that is excluded, and of all that is behind such a hub. */
function excludedNodes(host: Host, source: HubSource): Set<number> {
  const { exclude } = source;
  if (exclude === undefined) return new Set();
  const devices = host.usb.withStrings((device) => meets(RULES, exclude, device) !== false)
    .filter((device) => meets(RULES, exclude, device));
  const describe = hubDescriber(host, source, devices.filter(isHub));
  return new Set(
    devices.flatMap((device) =>
      numbersOf(isHub(device) ? describe(device).choice.nodes : nodesOf(device))
    ),
  );
}
