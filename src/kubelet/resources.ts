import type { Clock } from "../core/clock.ts";
import type { ListedDevice, PluginClient } from "./plugin_client.ts";
import type { KubeletEvent } from "./registration_server.ts";

/** How long the kubelet remembers a resource whose plugin has gone. */
const GRACE_MS = 5 * 60_000;

/** What the kubelet believes about one resource. */
export interface ResourceView {
  /** Whether a plugin is connected and has sent a list. */
  readonly connected: boolean;
  /** The devices that count, healthy or not. */
  readonly capacity: number;
  /** The healthy devices, in use or not. */
  readonly allocatable: number;
  /** The IDs of the healthy devices, sorted. */
  readonly healthy: readonly string[];
  /** The IDs of the others, sorted. */
  readonly unhealthy: readonly string[];
  /** The last list, as it was sent. */
  readonly devices: readonly ListedDevice[];
  /** How many times a plugin has registered it. */
  readonly registrations: number;
}

/**
 * What the kubelet holds for a resource that it has not forgotten. The kubelet's own code calls it
 * an endpoint.
 */
interface Endpoint {
  /** Kept after a disconnection for its options, and lost when the kubelet restarts. */
  plugin: PluginClient | undefined;
  devices: readonly ListedDevice[];
  listed: boolean;
  stoppedAt: number | undefined;
}

/** The kubelet's table of resources, kept up by the events of its registration server. */
export class Resources {
  readonly #clock: Clock;
  readonly #endpoints = new Map<string, Endpoint>();
  readonly #registrations = new Map<string, number>();
  /** The last list of each resource as it was sent, which outlives the plugin. */
  readonly #reported = new Map<string, readonly ListedDevice[]>();

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  names(): string[] {
    return [...this.#endpoints.keys()].filter((name) => this.get(name)).sort();
  }

  get(resource: string): Endpoint | undefined {
    const stoppedAt = this.#endpoints.get(resource)?.stoppedAt ?? Infinity;
    if (this.#clock.now() - stoppedAt > GRACE_MS) this.#endpoints.delete(resource);
    return this.#endpoints.get(resource);
  }

  apply(event: KubeletEvent): void {
    const { resource } = event;
    const endpoint = this.get(resource);
    if (event.type === "registered") {
      this.#registrations.set(resource, (this.#registrations.get(resource) ?? 0) + 1);
      const devices = endpoint?.devices ?? [];
      const { plugin } = event;
      this.#endpoints.set(resource, { plugin, devices, listed: false, stoppedAt: undefined });
    } else if (endpoint && event.type === "listed") {
      endpoint.devices = event.devices;
      endpoint.listed = true;
      this.#reported.set(resource, event.devices);
    } else if (endpoint && event.type === "disconnected") {
      endpoint.devices = endpoint.devices.map((device) => ({ ...device, health: "Unhealthy" }));
      endpoint.stoppedAt = this.#clock.now();
    }
  }

  /**
   * Leaves what a kubelet gets back from its checkpoint: the resources' names, with no devices and
   * no options.
   *
   * @param stoppedAt When the five minutes begin after which they are forgotten. That is when the
   * kubelet next starts, so it is Infinity while the kubelet is down.
   */
  reset(stoppedAt: number): void {
    this.#reported.clear();
    for (const resource of this.names()) {
      this.#endpoints.set(resource, { plugin: undefined, devices: [], listed: false, stoppedAt });
    }
  }

  /** What a pod's status says of its IDs. One that the plugin did not list counts as healthy. */
  health(resource: string, ids: readonly string[]): Record<string, "Healthy" | "Unhealthy"> {
    const reported = new Map(this.#reported.get(resource)?.map(({ id, health }) => [id, health]));
    return Object.fromEntries(
      ids.map((
        id,
      ) => [id, (reported.get(id) ?? "Healthy") === "Healthy" ? "Healthy" : "Unhealthy"]),
    );
  }

  view(resource: string): ResourceView {
    const endpoint = this.get(resource);
    const devices = endpoint?.devices ?? [];
    const ids = (healthy: boolean): string[] => {
      const chosen = devices.filter(({ health }) => (health === "Healthy") === healthy);
      return [...new Set(chosen.map(({ id }) => id))].sort();
    };
    const healthy = ids(true), unhealthy = ids(false);
    return {
      connected: endpoint?.listed === true && endpoint.stoppedAt === undefined,
      capacity: healthy.length + unhealthy.length,
      allocatable: healthy.length,
      healthy,
      unhealthy,
      devices,
      registrations: this.#registrations.get(resource) ?? 0,
    };
  }
}
