// Writes kubelet_internal_checkpoint at the moments when a real kubelet does, since a plugin that
// reads the file depends on them. It is written after a container's Allocates and at each list of
// devices. A deleted pod is dropped from memory only at the next Allocate or pod-resources call,
// and from the file only at the next write after that.

import { base64Encode } from "@bufbuild/protobuf/wire";
import { ContainerAllocateResponseSchema } from "../../gen/deviceplugin/v1beta1/api_pb.ts";
import type { FileSystem } from "../core/file_system.ts";
import { allocateResponseOf } from "../core/grant.ts";
import { join } from "../core/paths.ts";
import { encode } from "../core/rpc.ts";
import type { AllocatedContainer } from "./allocation.ts";
import type { Resources } from "./resources.ts";

/** What the file has of one container and one resource, under the kubelet's own names. */
interface PodDeviceEntry {
  readonly PodUID: string;
  readonly ContainerName: string;
  readonly ResourceName: string;
  /** By NUMA node, which is -1 for a device that has none. */
  readonly DeviceIDs: Readonly<Record<number, readonly string[]>>;
  readonly AllocResp: string;
}

/** Options for a {@linkcode Checkpoint}. */
interface CheckpointOptions {
  readonly fs: Pick<FileSystem, "write">;
  readonly pluginDirectory: string;
  readonly resources: Resources;
}

/** The device manager's record of its allocations, in memory and on disk. */
export class Checkpoint {
  readonly #options: CheckpointOptions;
  #entries: readonly PodDeviceEntry[] = [];
  #written: readonly PodDeviceEntry[] = [];

  constructor(options: CheckpointOptions) {
    this.#options = options;
  }

  /** Records a container that has had all its Allocates, and writes the file. */
  add(podUid: string, { name, allocations }: AllocatedContainer): void {
    if (allocations.length === 0) return;
    const added = allocations.map(({ resource, ids, answer }) => ({
      PodUID: podUid,
      ContainerName: name,
      ResourceName: resource,
      DeviceIDs: this.#byNumaNode(resource, ids),
      AllocResp: base64Encode(encode(ContainerAllocateResponseSchema, allocateResponseOf(answer))),
    }));
    this.#entries = [...this.#entries, ...added];
    this.write();
  }

  /** Drops the pods that have ended, in memory alone. */
  purge(activeUids: readonly string[]): void {
    this.#entries = this.#entries.filter(({ PodUID }) => activeUids.includes(PodUID));
  }

  /** Goes back to what the file has, as a kubelet that starts does. */
  reload(): void {
    this.#entries = this.#written;
  }

  /** @throws If the file cannot be written. */
  write(): void {
    const { fs, pluginDirectory, resources } = this.#options;
    const Data = {
      PodDeviceEntries: this.#entries.length > 0 ? this.#entries : null,
      RegisteredDevices: Object.fromEntries(
        resources.names().map((name) => [name, resources.view(name).healthy]),
      ),
    };
    // The real checksum is a hash of Go's own print of the data, which only a kubelet can check.
    const text = JSON.stringify({ Data, Checksum: 0 });
    fs.write(join(pluginDirectory, "kubelet_internal_checkpoint"), text);
    this.#written = this.#entries;
  }

  #byNumaNode(resource: string, ids: readonly string[]): Record<number, string[]> {
    const devices = this.#options.resources.get(resource)?.devices ?? [];
    const byNode: Record<number, string[]> = {};
    for (const id of ids) {
      const numa = devices.find((device) => device.id === id)?.numa ?? [];
      for (const node of numa.length > 0 ? numa : [-1]) (byNode[node] ??= []).push(id);
    }
    return byNode;
  }
}
