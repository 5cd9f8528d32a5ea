// The stream on which the kubelet hears whether each claimed device is there. The kubelet opens it
// only with the feature gate ResourceHealthStatus, and shows the answer in the pod's status.
//
// The status shows the reason too from Kubernetes 1.36. Before 1.37, two resources that have a
// device with the same ID, as any two bundles do, can show each other's health there. Only the
// status is wrong then.

import {
  DRAResourceHealth,
  HealthStatus,
  NodeWatchResourcesResponseSchema,
} from "../../../gen/drahealth/v1alpha1/api_pb.ts";
import { Changes } from "../../core/changes.ts";
import type { Clock } from "../../core/clock.ts";
import { encode, methodPath } from "../../core/rpc.ts";
import type { Routes } from "../../core/transport.ts";
import { equal } from "../../core/values.ts";
import { withDeadline } from "../../core/waiting.ts";

/** The kubelet takes a device for Unknown 30 s after its last report. */
const REPEAT_MS = 20_000;

/** The health of one claimed device. */
export interface DeviceReport {
  readonly poolName: string;
  readonly deviceName: string;
  /** Why its pods cannot have it now. Undefined if it is healthy. */
  readonly problem: string | undefined;
}

/** Reports the health of claimed devices, which the kubelet shows in their pods' status. */
export class Health {
  readonly routes: Routes;
  readonly #changes = new Changes();
  #version = 0;

  /** @param reports Is called only while a kubelet listens. */
  constructor(reports: () => readonly DeviceReport[], clock: Clock) {
    const stream = (_: Uint8Array, signal: AbortSignal) => this.#stream(reports, clock, signal);
    const path = methodPath(DRAResourceHealth.method.nodeWatchResources);
    this.routes = { [path]: { stream }, [path.replace("v1alpha1", "v1")]: { stream } };
  }

  /** Notes that some device's health may have changed. */
  touch(): void {
    this.#version++;
    this.#changes.notify();
  }

  async *#stream(reports: () => readonly DeviceReport[], clock: Clock, signal: AbortSignal) {
    while (true) {
      let seen = this.#version;
      const sent = reports(), lastUpdatedTime = BigInt(Math.floor(Date.now() / 1000));
      const devices = sent.map(({ problem, ...device }) => (
        {
          device,
          health: problem === undefined ? HealthStatus.HEALTHY : HealthStatus.UNHEALTHY,
          message: problem === undefined ? "" : `The device is unhealthy: ${problem}`,
          lastUpdatedTime,
        }
      ));
      yield encode(NodeWatchResourcesResponseSchema, { devices });
      const isNews = (): boolean => seen !== (seen = this.#version) && !equal(sent, reports());
      const deadline = { what: "Health", ms: REPEAT_MS, signal, clock };
      await withDeadline((signal) => this.#changes.until(isNews, signal), deadline).catch(() => {});
      signal.throwIfAborted();
    }
  }
}
