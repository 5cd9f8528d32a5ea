// The kubelet's part in one ResourceClaim. It has the driver prepare the claim before the first
// container of its first pod, and unprepare it after the last container of its last. No call is
// made for a restart.

import { DRAPlugin } from "../../gen/dra/v1/api_pb.ts";
import type { Clock } from "../core/clock.ts";
import type { Client } from "../core/rpc.ts";
import { equal } from "../core/values.ts";
import { withDeadline } from "../core/waiting.ts";
import type { AllocatedDevice } from "../kube/resource_claims.ts";
import type { Drivers } from "./drivers.ts";

/** The kubelet's own limit on a call to a driver. */
const CALL_MS = 45_000;

/** A pod that a claim is reserved for. */
interface Consumer {
  readonly resource: "pods";
  readonly name: string;
  readonly uid: string;
}

/** An allocated ResourceClaim, as the API server has it. */
interface ClaimObject {
  readonly metadata: { readonly name: string; readonly uid: string };
  readonly status: {
    readonly allocation: { readonly devices: { readonly results: readonly AllocatedDevice[] } };
    reservedFor: readonly Consumer[];
  };
}

/** One allocation of a claim. All its devices are of one driver. */
export class Claim {
  readonly name: string;
  readonly uid: string;
  readonly results: readonly AllocatedDevice[];
  readonly object: ClaimObject;
  /** The CDI names that the driver has answered with. */
  cdi: readonly string[] = [];
  /** A reboot sets it back, and the kubelet then prepares the claim again. */
  isPrepared = false;
  readonly #drivers: Drivers;
  readonly #clock: Clock;
  /** The requests that each of the CDI names is for. */
  readonly #requests = new Map<string, readonly string[]>();

  constructor(object: ClaimObject, { drivers, clock }: { drivers: Drivers; clock: Clock }) {
    this.name = object.metadata.name;
    this.uid = object.metadata.uid;
    this.results = object.status.allocation.devices.results;
    this.object = object;
    this.#drivers = drivers;
    this.#clock = clock;
  }

  get driver(): string {
    return this.results[0]?.driver ?? "";
  }

  /** The CDI names of a container that names only some of the claim's requests. */
  cdiFor(requests: readonly string[]): string[] {
    return this.cdi.filter((name) =>
      this.#requests.get(name)?.some((one) => requests.includes(one))
    );
  }

  /** Calls NodePrepareResources, and rejects with the driver's error. */
  async prepare(): Promise<void> {
    const { devices } = await this.#ask(async (client, request, signal) =>
      (await client.call(DRAPlugin.method.nodePrepareResources, request, signal)).claims
    );
    const names = devices.map(({ deviceName }) => deviceName).sort();
    if (!equal(names, this.results.map(({ device }) => device).sort())) {
      throw new Error(`The driver prepared other devices than the claim has: ${names.join(", ")}`);
    }
    for (const { cdiDeviceIds, requestNames } of devices) {
      for (const name of cdiDeviceIds) this.#requests.set(name, requestNames);
    }
    // The kubelet adds a second answer's names to the first's.
    this.cdi = [...new Set([...this.cdi, ...this.#requests.keys()])];
    this.isPrepared = true;
  }

  /** Calls NodeUnprepareResources, and rejects with the driver's error. */
  async unprepare(): Promise<void> {
    await this.#ask(async (client, request, signal) =>
      (await client.call(DRAPlugin.method.nodeUnprepareResources, request, signal)).claims
    );
  }

  async #ask<Answer extends { readonly error: string }>(
    call: (
      client: Client,
      request: { claims: { namespace: string; name: string; uid: string }[] },
      signal: AbortSignal,
    ) => Promise<Record<string, Answer>>,
  ): Promise<Answer> {
    const { name, uid } = this, request = { claims: [{ namespace: "default", name, uid }] };
    const deadline = { what: "The driver", ms: CALL_MS, clock: this.#clock };
    const answers = await this.#drivers.call(
      this.driver,
      (client) => withDeadline((signal) => call(client, request, signal), deadline),
    );
    const answer = answers[uid];
    if (answer === undefined) throw new Error(`The driver gave no answer for the claim ${name}`);
    if (answer.error) throw new Error(answer.error);
    return answer;
  }
}
