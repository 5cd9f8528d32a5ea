// Reads the kubelet's checkpoint of its device allocations. Unlike the pod-resources list, it has
// the UID of each holder's pod, its init containers, and the Allocate response that it was given.
// Its format is internal to the kubelet, and may change. nodeplug never writes it.

import { fromBinary } from "@bufbuild/protobuf";
import { base64Decode } from "@bufbuild/protobuf/wire";
import {
  type ContainerAllocateResponse,
  ContainerAllocateResponseSchema,
} from "../../gen/deviceplugin/v1beta1/api_pb.ts";
import { attempt } from "../core/errors.ts";
import type { FileSystem } from "../core/file_system.ts";
import { join } from "../core/paths.ts";
import type { Holder, Shown } from "../model/holder.ts";
import type { CdiMode } from "../model/spec.ts";

/** The kubelet's record of its allocations, in the plugin directory. */
export const CHECKPOINT = "kubelet_internal_checkpoint";

/** One device ID in the checkpoint. Unlike the pod-resources list, it has init containers too. */
export interface Allocation extends Shown, Pick<Holder, "container"> {
  readonly podUid: string;
  /** What the plugin answered for this container and resource, as protobuf in base64. */
  readonly response: string | undefined;
}

interface PodDeviceEntry {
  readonly PodUID: string;
  readonly ContainerName: string;
  readonly ResourceName: string;
  /** By NUMA node. */
  readonly DeviceIDs: Readonly<Record<string, readonly string[]>>;
  readonly AllocResp?: string;
}

/** The IDs that the checkpoint names. Its format is internal, so any surprise gives undefined. */
export function readCheckpoint(
  fs: FileSystem,
  pluginDirectory: string,
): Allocation[] | undefined {
  return attempt(() => {
    const text = fs.read(join(pluginDirectory, CHECKPOINT)) ?? "";
    // The file is {"Data":{"PodDeviceEntries":[…],"RegisteredDevices":{…}},"Checksum":…}. The
    // second list has every registered ID, and can be megabytes, so it is cut off before parsing.
    const end = text.indexOf(',"RegisteredDevices":');
    const entries: PodDeviceEntry[] | null =
      JSON.parse(end < 0 ? text : `${text.slice(0, end)}}}`).Data.PodDeviceEntries;
    return entries === null ? [] : entries.flatMap(allocationsIn);
  });
}

/**
 * The container paths of the devices in an Allocate response. Those that come by CDI are not in it.
 */
export function containerPathsOf({ response }: Allocation): string[] {
  return decode(response)?.devices.map(({ containerPath }) => containerPath) ?? [];
}

function allocationsIn(entry: PodDeviceEntry): Allocation[] {
  const { PodUID: podUid, ContainerName: container, AllocResp: response } = entry;
  const resource = entry.ResourceName.trim(), delivery = () => deliveryOf(response);
  return Object.values(entry.DeviceIDs).flat().map((id) => (
    { podUid, container, resource, id: id.trim(), response, delivery }
  ));
}

/** Whether a response has a CDI name of nodeplug's, device files, or both. */
function deliveryOf(response: string | undefined): CdiMode | "direct" | undefined {
  const { devices = [], cdiDevices = [] } = decode(response) ?? {};
  const hasName = cdiDevices.some(({ name }) => name.startsWith("nodeplug.local/"));
  if (devices.length === 0) return hasName ? "only" : undefined;
  return hasName ? "also" : "direct";
}

function decode(response = ""): ContainerAllocateResponse | undefined {
  return attempt(() => fromBinary(ContainerAllocateResponseSchema, base64Decode(response)));
}
