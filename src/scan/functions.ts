import { attempt } from "../core/errors.ts";
import { groupBy } from "../core/values.ts";
import type { Host } from "../host/host.ts";
import type { PciFunction } from "../host/pci.ts";
import { modelOf } from "../kinds/pci_rules.ts";
import { type Keys, oneOrMore, type Part } from "./entry.ts";

const NAME_LISTS = ["/usr/share/hwdata/pci.ids", "/usr/share/misc/pci.ids"];

/** The host's PCI functions, indexed to describe them and to select some of them. */
export class Functions {
  readonly all: readonly PciFunction[];
  readonly #host: Host;
  readonly #models: Map<string, PciFunction[]>;
  readonly #labels = new Map<string, string | undefined>();
  #makers: Map<string, string> | undefined;

  constructor(host: Host) {
    this.#host = host;
    this.all = host.pci.devices(() => true);
    this.#models = groupBy(this.all, modelOf);
  }

  partOf(member: PciFunction, nodes: readonly string[] = []): Part {
    const id = modelOf(member), { name: address, driver } = member;
    if (!this.#labels.has(id)) this.#labels.set(id, this.#lookUp(member));
    return { bus: "pci", address, id, label: this.#labels.get(id), driver, nodes };
  }

  /**
   * The keys that select a pool of one model and nothing else, with addresses only as a last resort.
   *
   * @param beside Functions that may be selected too, since they are in the pool's IOMMU groups.
   */
  selection(
    kind: "pci" | "vfio",
    pool: readonly PciFunction[],
    beside: readonly PciFunction[] = [],
  ): Keys {
    const [first] = pool as [PciFunction], own = new Set([...pool, ...beside]);
    const { vendor, device } = first, driver = kind === "pci" ? first.driver : undefined;
    const model = { vendor, device, driver };
    const strangers = (this.#models.get(modelOf(first)) ?? [])
      .filter((other) => !own.has(other) && (!driver || other.driver === driver));
    if (strangers.length === 0) return { [kind]: model };
    for (const key of ["class", "physfn"] as const) {
      const valueOf = (member: PciFunction): string => [member[key]].flat()[0] ?? "";
      const values = new Set(pool.map(valueOf));
      if (values.has("") || strangers.some((other) => values.has(valueOf(other)))) continue;
      return { [kind]: { ...model, [key]: oneOrMore([...values]) } };
    }
    const address = (members: readonly PciFunction[]) => oneOrMore(members.map(({ name }) => name));
    return strangers.length * 4 < pool.length
      ? { [kind]: model, exclude: [{ address: address(strangers) }] }
      : { [kind]: { ...model, address: address(pool) } };
  }

  /** What the host's own list of PCI names calls a function. Names of resources never rest on it. */
  #lookUp({ vendor, device }: PciFunction): string | undefined {
    this.#makers ??= new Map(
      NAME_LISTS.map((path) => attempt(() => this.#host.tree.read(path))).find((text) => text)
        ?.split(/^(?=[\da-f]{4} {2})/m).map((block) => [block.slice(0, 4), block.slice(6)]),
    );
    const block = this.#makers.get(vendor);
    const product = new RegExp(`^\t${device}  (.*)`, "m").exec(block ?? "")?.[1];
    return block && [block.split("\n", 1)[0], product].join(" ").trim();
  }
}
