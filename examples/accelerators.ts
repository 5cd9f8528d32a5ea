// A plugin for a family of cards that only their maker's library can see: one resource for each model,
// health by polling, and all three hooks.
import { setTimeout } from "node:timers/promises";
import { type Device, deviceId, type Plugin, serve, type ServeOptions } from "nodeplug";

export interface Card {
  readonly serial: string;
  readonly model: string;
  readonly node: string;
  readonly celsius: number;
}

/** The maker's own way to its cards. */
export interface Driver {
  cards(): Promise<readonly Card[]>;
  reset(serial: string, signal: AbortSignal): Promise<void>;
}

export interface Options extends ServeOptions {
  readonly signal: AbortSignal;
  readonly pollMs: number;
}

type CardDevice = Device & { readonly card: Card };

const TOO_HOT = 95;

/** A model's name may be any text, but a resource's is words of letters and digits. */
function resourceOf({ model }: Card): string {
  const words = model.toLowerCase().slice(0, 63).match(/[a-z0-9]+/g) ?? ["card"];
  return `example.com/${words.join("-")}`;
}

function pluginFor(resource: string, driver: Driver, pollMs: number): Plugin<CardDevice> {
  const seen = new Map<string, CardDevice>();
  return {
    resource,
    // If a poll throws, the cards are unhealthy until this has been started again and one succeeds.
    async *devices(signal) {
      while (true) {
        const cards = (await driver.cards()).filter((card) => resourceOf(card) === resource);
        // A card that has gone stays listed, so that its pod's status shows the loss.
        for (const [id, device] of seen) seen.set(id, { ...device, healthy: false });
        for (const card of cards) {
          const id = deviceId(card.serial);
          seen.set(id, { id, healthy: card.celsius < TOO_HOT, nodes: [card.node], card });
        }
        // The kubelet is sent a list only when it differs.
        yield [...seen.values()];
        await setTimeout(pollMs, undefined, { signal });
      }
    },
    prefer: ({ available }) => available.toSorted((a, b) => a.card.celsius - b.card.celsius),
    allocate: (devices) => ({ env: { CARDS: devices.map(({ card }) => card.serial) } }),
    async preStart(devices, signal) {
      for (const { card } of devices) await driver.reset(card.serial, signal);
    },
  };
}

/** Serves each model from when the host first has a card of it, until the signal aborts. */
export async function serveCards(driver: Driver, options: Options): Promise<void> {
  const { signal, pollMs, logger } = options, served = new Map<string, Promise<void>>();
  const report = (error: unknown): undefined => void logger?.error(String(error));
  while (!signal.aborted) {
    for (const resource of (await driver.cards().catch(report))?.map(resourceOf) ?? []) {
      if (served.has(resource)) continue;
      served.set(resource, serve(pluginFor(resource, driver, pollMs), options).catch(report));
    }
    await setTimeout(pollMs, undefined, { signal }).catch(() => {});
  }
  await Promise.all(served.values());
}
