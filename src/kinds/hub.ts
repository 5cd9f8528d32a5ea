import { byNumber, equal } from "../core/values.ts";
import type { DeviceNode } from "../host/device_nodes.ts";
import type { Host } from "../host/host.ts";
import { nodesOf, type UsbDevice } from "../host/usb.ts";
import type { Keys } from "../model/hardware.ts";
import type { HubSource } from "../model/spec.ts";
import { type Kind, memo } from "./kind.ts";
import { type Choice, ChoiceScan, choose, forHolder, hasGrantedNode } from "./node_choice.ts";
import { EXCLUDED, meets } from "./select.ts";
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
    const scan = new ChoiceScan(), seen = new Set<UsbDevice>();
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
      const { choice, halves, doubt } = describe(host, source, device), { name } = choice.hardware;
      for (const half of halves) seen.add(half);
      if (isExcluded(source, halves)) scan.miss({ subject: subject(), reason: EXCLUDED, name });
      else {
        const empty = !source.nodes && choice.settled &&
          choice.nodes.every((n) => n.kind === "hub");
        const problem = choice.problem ?? doubt ?? (empty ? "nothing is behind it" : undefined);
        scan.add({ ...choice, problem }, subject);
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
      return { problem: verdict.problem, keys, suspects };
    }
    const { choice, halves, behind } = describe(host, source, device);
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
      selected: meets(RULES, source.selectors, device) !== false && !isExcluded(source, halves) &&
        !choice.unfit,
    };
  },
};

function isHub({ hub, name }: UsbDevice): boolean {
  return hub && !name.startsWith("usb");
}

function isExcluded({ exclude }: HubSource, halves: readonly UsbDevice[]): boolean {
  return halves.some((half) => meets(RULES, exclude, half));
}

interface Description {
  readonly choice: Choice;
  /** A USB 3 hub is two devices, one on each generation's bus. */
  readonly halves: readonly UsbDevice[];
  /** The devices behind it, each with how its roles begin. */
  readonly behind: readonly { readonly device: UsbDevice; readonly prefix: string }[];
  readonly doubt: string | undefined;
}

function describe({ usb }: Host, source: HubSource, hub: UsbDevice): Description {
  const halves = usb.withStrings((other) =>
    other.hub && other.sockets.includes(hub.sockets[0] ?? "")
  )
    .sort((a, b) => +isSuperSpeed(a) - +isSuperSpeed(b));
  const prefixes = halves.map(({ name }) => `${name}.`);
  const isBehind = ({ name }: UsbDevice): boolean => prefixes.some((at) => name.startsWith(at));
  const devices = usb.withStrings(isBehind);
  return memo(source, (hub: UsbDevice, ..._: UsbDevice[]): Description => {
    const behind = devices.map((device) => {
      const { length } = prefixes.find((at) => device.name.startsWith(at)) ?? "";
      return { device, prefix: `p${device.name.slice(length)}-` };
    }).sort((a, b) => byNumber(a.prefix, b.prefix));
    const all = [...halves.map((device) => ({ device, prefix: "" })), ...behind];
    const { byPort, doubt } = matchOf(source, hub), { vendor, product, strings } = hub;
    const port = hub.aliases.find((alias) => alias.includes("-usbv2-")) ?? hub.port;
    const subject = {
      nodes: all.flatMap(({ device, prefix }) => benchNodes(device, prefix)),
      // With no list of nodes, only time tells that the hub has found all its devices.
      settled: all.every(({ device }) =>
        device.settled || device.problem !== undefined || (device.hub && source.nodes !== undefined)
      ),
      problem: hub.problem,
    };
    const choice = choose(subject, source, {
      name: port,
      numa: hub.numa,
      label: `${strings?.label ?? ""} (${vendor}:${product})`.trim(),
      keys: { ...usbKeys(hub), byPort: byPort || undefined },
      attributes: { port },
    });
    return { choice, halves, behind, doubt };
  })(hub, ...halves, ...devices);
}

/** A hub's own node switches its ports, and gives no access to what is in them. */
function benchNodes(device: UsbDevice, prefix: string): DeviceNode[] {
  const own = { kind: "hub", role: `${prefix}hub${isSuperSpeed(device) ? 3 : ""}` };
  return nodesOf(device).map((node) => (
    { ...node, role: prefix + node.role, ...device.hub && node.kind === "bus" && own }
  ));
}

function isSuperSpeed({ port }: UsbDevice): boolean {
  return port.includes("-usbv3-");
}
