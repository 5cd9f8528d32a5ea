// A plugin for a family of cards: one resource for each model that is present, health by polling,
// and all three hooks.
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

const TOO_HOT = 95;

function pluginFor(model: string, driver: Driver, pollMs: number): Plugin<Device & { card: Card }> {
  return {
    resource: `example.com/${model}`,
    // The kubelet is sent a list only when it differs, so yielding at each poll costs nothing.
    async *devices(signal) {
      while (true) {
        const cards = (await driver.cards()).filter((card) => card.model === model);
        yield cards.map((card) => (
          { id: deviceId(card.serial), healthy: card.celsius < TOO_HOT, nodes: [card.node], card }
        ));
        await setTimeout(pollMs, undefined, { signal });
      }
    },
    prefer: ({ available }) => available.toSorted((a, b) => a.card.celsius - b.card.celsius),
    allocate: (devices) => ({ env: { CARDS: devices.map(({ card }) => card.serial).join(",") } }),
    async preStart(devices, signal) {
      for (const { card } of devices) await driver.reset(card.serial, signal);
    },
  };
}

/** Serves each model for as long as the host has a card of it. */
export async function serveCards(driver: Driver, options: Options): Promise<void> {
  const { signal, pollMs } = options;
  const served = new Map<string, { stop: AbortController; done: Promise<void> }>();
  const keepOnly = async (models: ReadonlySet<string>): Promise<void> => {
    for (const [model, { stop, done }] of served) {
      if (models.has(model)) continue;
      served.delete(model);
      stop.abort();
      await done;
    }
  };
  try {
    while (!signal.aborted) {
      const models = new Set((await driver.cards()).map(({ model }) => model));
      await keepOnly(models);
      for (const model of models) {
        if (served.has(model)) continue;
        const stop = new AbortController();
        const done = serve(pluginFor(model, driver, pollMs), { ...options, signal: stop.signal });
        served.set(model, { stop, done });
      }
      await setTimeout(pollMs, undefined, { signal }).catch(() => {});
    }
  } finally {
    await keepOnly(new Set());
  }
}
