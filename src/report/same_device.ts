// A daemon lists a pod's device under the ID that the pod holds. If the device turns up under
// another ID, as when it is plugged into another port, the daemon lists that too, as withheld. This
// file tells when two such lines are one device.

import { groupBy } from "../core/values.ts";
import type { ListedHardware } from "../explain/explanation.ts";
import { isFactorySerial } from "../model/factory_serial.ts";

/** What is the same for one device on any node, if anything is. */
export function identityOf({ model, serial }: ListedHardware): string | undefined {
  return serial && !isFactorySerial(serial) ? `${model} ${serial}` : undefined;
}

/** One node's hardware, in which a resource has one line for each device that a pod holds. */
export function withHeldOnce(hardware: readonly ListedHardware[]): ListedHardware[] {
  const alike = groupBy(hardware.filter(identityOf), (one) => `${one.resource} ${identityOf(one)}`);
  const replacements = new Map<ListedHardware, ListedHardware[]>();
  for (const lines of alike.values()) {
    const held = lines.find(({ held }) => held > 0);
    const other = lines.find(({ state, held }) => state === "withheld" && held === 0);
    // The ports of one adapter share its serial, so among more than two lines it tells nothing.
    if (!held || !other || lines.length > 2) continue;
    const whole = asOne(held, other);
    if (whole) replacements.set(held, [whole]).set(other, []);
  }
  return hardware.flatMap((one) => replacements.get(one) ?? one);
}

/** The one line for a pod's device and a withheld one. Undefined if they may be two devices. */
function asOne(held: ListedHardware, other: ListedHardware): ListedHardware | undefined {
  const { label, port, files } = other;
  // An edit of the resource's kind gives the same device another ID.
  if (held.state !== "away") {
    return files.some((file) => held.files.includes(file)) && port === held.port ? held : undefined;
  }
  const place = held.path ? `at ${held.path}` : held.port && `in port ${held.port}`;
  if (held.knownBy === "serial" || !place) return undefined;
  const reason =
    `its pod has it only ${place}, where it no longer is. Put it back there, or delete the pod`;
  return { ...held, label, port, files, state: "withheld", reason };
}
