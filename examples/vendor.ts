// A maker's plugin for its PCI cards: hot-plug, health from a sensor in sysfs, and NUMA.
import type { Device, Plugin } from "nodeplug";
import { type HostView, watchHost, type WatchOptions } from "nodeplug/discovery";

const TOO_HOT = 95_000;

function findCards(host: HostView): Device[] {
  const cards = host.devices({ pci: { vendor: "1b36", device: "00ac" }, nodes: ["accel"] });
  return cards.map((card) => {
    const { sysfs } = card.attributes;
    const [sensor] = host.glob(`${sysfs}/hwmon/*/temp1_input`);
    const millidegrees = Number(sensor && host.read(sensor));
    return {
      ...card,
      // A sensor that cannot be read gives NaN, so that card is unhealthy too.
      healthy: millidegrees < TOO_HOT,
      env: { CARD_SERIALS: [host.read(`${sysfs}/serial_number`) ?? ""] },
    };
  });
}

/** The plugin. A test gives it a `MemoryHost`, and a pod the place where the host is mounted. */
export function cardPlugin(options: WatchOptions): Plugin {
  return { resource: "example.com/card", devices: () => watchHost(findCards, options) };
}
