// Scans the host's USB devices. Each gets an entry with all its device files, even if its resource
// gives a pod fewer.

import { groupBy } from "../core/values.ts";
import type { Host } from "../host/host.ts";
import { nodesOf, type UsbDevice, usbModel } from "../host/usb.ts";
import { type Entry, entryOf, type Part, poolsOf, unusable } from "./entry.ts";
import { linksByNode } from "./links.ts";
import { nameOf } from "./names.ts";
import { chosenBy, closingKeys, common, placing } from "./needs.ts";
import { recognise } from "./recognise.ts";
import type { Rule } from "./rule.ts";
import { Rivals, usbSelection } from "./usb_selection.ts";

/** How long the devices have to tell their names and serials. One that is stuck never does. */
const PATIENCE_MS = 500;
/** Where udev names a USB device's files by its maker, model and serial. */
const LINKS = ["/dev/serial/by-id/*", "/dev/v4l/by-id/*", "/dev/input/by-id/*"];

/** The entries for all USB devices. Those with the same IDs and the same name are one pool. */
export async function usbEntries(host: Host, consoles: ReadonlySet<string>): Promise<Entry[]> {
  const { usb } = host;
  usb.withStrings(({ hub }) => !hub);
  await usb.reads.finished(PATIENCE_MS, new AbortController().signal);
  const all = usb.devices(() => true), entries: Entry[] = [];
  const models = new Map([...groupBy(all, usbModel)].map(([id, same]) => [id, new Rivals(same)]));
  const ready = all.flatMap((device) => {
    const rule = ruleOf(host, device, consoles), { label, product } = device.strings ?? {};
    const reason = rule.listed ? undefined : whyUnusable(device);
    if (reason) entries.push(unusable("USB device", reason, partOf(device)));
    else if (rule.listed) entries.push(entryOf(rule, [partOf(device)]));
    else {
      const name = rule.usb ? rule.name : nameOf(rule.name, [label, product], usbModel(device));
      return { device, rule, name };
    }
    return [];
  });
  const links = linksByNode(host, LINKS);
  for (const pool of poolsOf(ready)) {
    const [{ rule, name }] = pool, devices = pool.map(({ device }) => device);
    const rivals = rule.usb ? new Rivals(all) : models.get(usbModel(pool[0].device)) as Rivals;
    const nodes = devices.map(nodesOf);
    const config = {
      ...usbSelection(rule, devices, rivals),
      nodes: rule.nodes && common(rule.nodes, nodes),
      containerPath: placing(rule, name, nodes),
      ...closingKeys(host, rule),
    };
    const parts = devices.map((device): Part => {
      const given = rule.udev ? chosenBy(config.nodes ?? ["*"], nodesOf(device)) : [];
      return { ...partOf(device), links: given.flatMap((path) => links.get(path) ?? []) };
    });
    entries.push(entryOf(rule, parts, { name, config }));
  }
  return entries;
}

function ruleOf({ sys }: Host, device: UsbDevice, consoles: ReadonlySet<string>): Rule {
  const { name, hub, interfaces, nodes, strings } = device;
  return recognise("usb", {
    id: [usbModel(device)],
    class: interfaces.map(({ code }) => code),
    driver: interfaces.map(({ driver }) => driver),
    label: [strings?.label?.toLowerCase()],
    node: nodes.map(({ path }) => path.slice("/dev/".length)),
    kind: nodes.map(({ kind }) => kind),
    is: {
      hub,
      "root-hub": name.startsWith("usb"),
      console: nodes.some(({ path }) => consoles.has(path)),
      network: interfaces.some(({ directory }) => sys.isDirectory(`${directory}/net`)),
    },
  });
}

function whyUnusable(device: UsbDevice): string | undefined {
  const { problem, strings } = device, absent = nodesOf(device).find(({ node }) => !node);
  if (problem) return problem;
  if (absent) return `${absent.path} does not exist`;
  return strings?.label === undefined
    ? `it cannot be read: ${strings?.unknown ?? "it does not tell its name"}`
    : undefined;
}

function partOf(device: UsbDevice): Part {
  const { port, strings, interfaces, nodes, busPath } = device;
  return {
    bus: "usb",
    address: port,
    id: usbModel(device),
    serial: strings?.serial,
    label: strings?.label || undefined,
    driver: interfaces.find(({ driver }) => driver)?.driver,
    nodes: [...nodes.map(({ path }) => path), busPath],
  };
}
