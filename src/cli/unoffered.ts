// The hardware that `devices --all` adds: whatever `scan` would write a resource for, and no
// resource has.

import type { ListedHardware } from "../explain/explanation.ts";
import { modelName } from "../scan/entry.ts";
import { survey } from "../scan/survey.ts";
import type { Values } from "./command.ts";
import type { DevicesReport } from "./devices_output.ts";
import type { HOST_FLAGS } from "./flags.ts";
import { hostOf } from "./setup.ts";

/** Looks at the host, and leaves out what is `listed` already. */
export async function findUnoffered(
  flags: Values<typeof HOST_FLAGS>,
  listed: readonly ListedHardware[],
): Promise<DevicesReport["unoffered"]> {
  const entries = await survey(hostOf(flags));
  // Hardware that is withheld because it cannot be read has no device files in the list. Its ID is
  // then its port or its address.
  const known = new Set(
    listed.filter(({ state }) => state !== "away").flatMap(({ files, id }) =>
      files.length > 0 ? files : id
    ),
  );
  return entries.filter(({ name }) => name).flatMap(({ about, reason, hardware }) =>
    hardware.filter(({ nodes, address = "" }) => ![...nodes, address].some((one) => known.has(one)))
      .map(({ bus, address, id: model, serial, label, nodes: files }) => ({
        resource: undefined,
        id: address ?? files[0] ?? "",
        label: modelName(label ?? about, model),
        model,
        serial,
        address: bus === "usb" ? undefined : address,
        port: bus === "usb" ? address : undefined,
        files,
        path: undefined,
        knownBy: serial ? "serial" as const : "place" as const,
        state: "not offered" as const,
        reason: reason ?? "no resource selects it",
        ...{ shares: 0, held: 0, free: 0, holders: [] },
      }))
  );
}
