// The wording that all reports share: which device something is, where it is, and who has it.

import type { Description } from "../explain/explanation.ts";
import type { Holder } from "../model/holder.ts";
import type { NodeHardware } from "./answers.ts";

/** How many items of a list are named. The rest are counted. */
export const MAX_NAMED = 3;

/** "a", "a and b", "a, b and c", or "a, b, c and 4 more". */
export function listOf(items: readonly string[], most = MAX_NAMED): string {
  const named = items.slice(0, most), more = items.length - named.length;
  const last = more > 0 ? `${more} more` : named.pop();
  return named.length > 0 ? `${named.join(", ")} and ${last}` : last ?? "";
}

/**
 * Text with a capital at its start, since the daemon's reasons have none. A path or a name such as
 * example.com/stick stays as it is.
 */
export function sentence(text: string): string {
  return /^(\/|\S+[/.:]\S)/.test(text) ? text : text.charAt(0).toUpperCase() + text.slice(1);
}

/**
 * Such as "Zigbee Dongle (10c4:ea60), serial 6a1f3c". With no model, a device goes by its file or
 * its ID.
 */
export function nameOf({ label, serial, files, id }: Description & { id: string }): string {
  return [label ?? files[0] ?? id, serial && `serial ${serial}`].filter((part) => part).join(", ");
}

/**
 * Such as "/dev/ttyUSB0, in port 0000:00:14.0-usbv2-2, on pi-1". It is empty if nothing is known.
 */
export function placeOf({ files: [file], port, address, node }: NodeHardware): string {
  return [file, port ? `in port ${port}` : address && `at ${address}`, node && `on ${node}`]
    .filter((part) => part).join(", ");
}

/** Which device it is and where, with nothing said twice. */
export function nameAndPlaceOf(hardware: NodeHardware): string {
  const name = nameOf(hardware), place = placeOf(hardware);
  if (place === "" || place.startsWith(name)) return place || name;
  return `${name}, ${hardware.state === "away" ? "last seen as " : ""}${place}`;
}

/** Each pod once, as "namespace/name". */
export function podsOf(holders: readonly Holder[]): string[] {
  return [...new Set(holders.map(({ namespace, pod }) => `${namespace}/${pod}`))];
}

/** "pod default/a", "pods default/a and default/b", or "a pod" if the kubelet has not named any. */
export function whoHas({ holders }: Pick<NodeHardware, "holders">): string {
  const pods = podsOf(holders);
  return pods.length === 0 ? "a pod" : `${pods.length === 1 ? "pod" : "pods"} ${listOf(pods)}`;
}

/** Such as "pod default/a (container main)". */
export function containerOf({ namespace, pod, container }: Holder): string {
  return `pod ${namespace}/${pod} (container ${container})`;
}
