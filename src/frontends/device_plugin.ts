import { Latest } from "../core/changes.ts";
import type { Clock } from "../core/clock.ts";
import { Code, messageOf, quote, RpcError } from "../core/errors.ts";
import type { FileSystem } from "../core/file_system.ts";
import type { Logger } from "../core/logger.ts";
import type { Transport } from "../core/transport.ts";
import { Delivery } from "../delivery/delivery.ts";
import type { Places } from "../delivery/layout.ts";
import type { Inventory } from "../inventory/inventory.ts";
import type { ResourceSpec } from "../model/spec.ts";
import type { ResourceSnapshot } from "../inventory/snapshot.ts";
import type { Plugin, Status } from "../plugin/plugin.ts";
import { serve } from "../plugin/serve.ts";
import { ResourceLog } from "../daemon/resource_log.ts";
import { prefer } from "./prefer.ts";
import { Roster, type SlotDevice } from "../inventory/offers.ts";

/** How soon to try again to write links or a CDI spec. */
const RETRY_MS = 5000;
/** How often to put back a CDI spec that something else has deleted. */
const CDI_REPAIR_MS = 30_000;

/** The ports and places that the daemon runs on. */
export interface Environment extends Places {
  readonly fs: FileSystem;
  readonly transport: Transport;
  readonly logger: Logger;
  readonly clock: Clock;
}

/** The delivery that a spec asks for. */
export function deliveryFor(spec: ResourceSpec, places: Places & { fs: FileSystem }): Delivery {
  const { name: resource, mounts = [], env = {}, cdi, format } = spec;
  const described = format === "nodeplug", checked = hooksOf(spec).preStart;
  return new Delivery({ ...places, resource, mounts, env, cdi, described, checked });
}

function hooksOf(
  { format, source: { kind } }: ResourceSpec,
): { prefer: boolean; preStart: boolean } {
  return {
    prefer: format === "nodeplug" || kind === "vfio",
    preStart: format === "nodeplug" && kind !== "path" && kind !== "bundle",
  };
}

/** One resource of the daemon: its surveys go in, and a plugin comes out. */
export class Resource {
  /** Undefined until it has first looked for the kubelet. */
  status: Status | undefined;
  survey: ResourceSnapshot;
  readonly counts = {
    registrations: 0,
    allocations: 0,
    losses: 0,
    scans: { ok: 0, failed: 0 },
    failures: { allocate: 0, prefer: 0, preStart: 0, delivery: 0 },
  };
  readonly #environment: Environment;
  readonly #inventory: Inventory;
  readonly #onStatus: () => void;
  readonly #roster = new Roster();
  readonly #log: ResourceLog;
  readonly #lists = new Latest<readonly SlotDevice[]>();
  #delivery: Delivery;
  #serving: { stop: AbortController; done: Promise<void> };
  #cancelTimer: (() => void) | undefined;
  #fault: string | undefined;

  constructor(
    survey: ResourceSnapshot,
    environment: Environment,
    inventory: Inventory,
    onStatus: () => void,
  ) {
    this.survey = survey;
    this.#environment = environment;
    this.#inventory = inventory;
    this.#onStatus = onStatus;
    this.#log = new ResourceLog(environment.logger);
    this.#delivery = deliveryFor(survey.spec, environment);
    this.#publish();
    this.#serving = this.#serve(Promise.resolve());
  }

  get devices(): readonly SlotDevice[] {
    return this.#roster.devices;
  }

  update(survey: ResourceSnapshot): void {
    if (survey === this.survey) return;
    const before = this.survey.spec, { spec } = survey;
    this.survey = survey;
    if (spec !== before) this.#delivery = deliveryFor(spec, this.#environment);
    this.#refresh();
    // The kubelet asks which hooks there are only when a plugin registers.
    if (JSON.stringify(hooksOf(spec)) !== JSON.stringify(hooksOf(before))) {
      this.#serving.stop.abort();
      this.#serving = this.#serve(this.#serving.done);
    }
  }

  /** Stops serving. Links and CDI specs stay, for the instance that comes next. */
  async close(): Promise<void> {
    this.#serving.stop.abort();
    await this.#serving.done;
    this.#cancelTimer?.();
  }

  /** Writes the resource's files, unless they are another instance's to write. */
  #deliver(): void {
    if (this.status?.state !== "waiting" && this.status?.state !== "registered") return;
    try {
      this.#delivery.sync(this.survey.hardware.filter(({ problem }) => !problem));
      this.#fault = undefined;
    } catch (error) {
      this.counts.failures.delivery++;
      this.#fault = `its files cannot be kept: ${messageOf(error)}`;
    }
  }

  #publish(): void {
    const { clock } = this.#environment;
    const changes = this.#roster.update(this.survey, clock.now(), this.#fault);
    this.#lists.set(this.#roster.devices);
    this.#log.record(this.survey, changes);
    this.counts.losses += changes.filter(({ lost }) => lost).length;

    const again = this.#fault ? RETRY_MS : this.survey.spec.cdi ? CDI_REPAIR_MS : Infinity;
    const ms = Math.min(again, this.#roster.nextExpiry() - clock.now());
    this.#cancelTimer?.();
    if (ms < Infinity) this.#cancelTimer = clock.after(ms, () => this.#refresh());
  }

  #refresh(): void {
    this.#deliver();
    this.#publish();
  }

  #serve(after: Promise<void>): { stop: AbortController; done: Promise<void> } {
    const { spec } = this.survey, hooks = hooksOf(spec);
    const plugin: Plugin<SlotDevice> = {
      resource: spec.name,
      devices: (signal) => this.#lists.follow(signal),
      allocate: (slots) => {
        for (const { id } of slots) this.#inventory.noteAllocation(spec.name, id);
        try {
          return this.#delivery.grant(slots);
        } catch (error) {
          this.#refresh(); // If its files are at fault, no more pods should be sent here to fail.
          throw error;
        }
      },
      ...hooks.prefer && { prefer: (asked) => prefer(asked, this.survey.spec.sharing ?? "spread") },
      ...hooks.preStart && { preStart: (slots) => this.#checkStart(slots) },
    };
    const stop = new AbortController();
    const done = after.then(() =>
      serve(plugin, {
        ...this.#environment,
        signal: stop.signal,
        onStatus: (status) => this.#setStatus(status),
        onCall: (call, error) => {
          if (error) this.counts.failures[call]++;
          else if (call === "allocate") this.counts.allocations++;
        },
      })
    );
    return { stop, done };
  }

  #setStatus(status: Status): void {
    this.status = status;
    if (status.state === "registered") this.counts.registrations++;
    // Before each registration, since the files may be another instance's, or gone.
    if (status.state === "waiting" && status.reason === undefined) {
      const before = this.#fault;
      this.#deliver();
      if (this.#fault !== before) this.#publish();
    }
    this.#onStatus();
  }

  async #checkStart(slots: readonly SlotDevice[]): Promise<void> {
    await this.#inventory.rescan(this.survey.spec.name);
    for (const { id, hardware: { identity } } of slots) {
      const { hardware, problem } = this.#roster.find(identity) ?? {};
      if (hardware === undefined || problem) {
        throw new RpcError(
          Code.FailedPrecondition,
          `The device ${quote(id)} is unhealthy: ${
            problem ?? "it is gone"
          }. The container starts ` +
            "once it is back",
        );
      }
      this.#delivery.check({ id, hardware });
    }
  }
}
