// Describes the host's PCI functions, and writes selectors for pools of them. A selector goes by
// the model and the driver where it can, so that it still holds when a card moves to another slot.

import { attempt } from "../core/errors.ts";
import { groupBy } from "../core/values.ts";
import type { Host } from "../host/host.ts";
import { attributeOf } from "../host/identity.ts";
import type { PciFunction } from "../host/pci.ts";
import { modelOf } from "../kinds/pci_rules.ts";
import { type Keys, oneOrMore, type Part } from "./entry.ts";
import type { Rule } from "./rule.ts";

const NAME_LISTS = ["/usr/share/hwdata/pci.ids", "/usr/share/misc/pci.ids"];
const SPLIT = "it is split into virtual functions, which a pod on it could starve or reset";

/** The host's PCI functions, indexed to describe them and to select some of them. */
export class Functions {
  readonly all: readonly PciFunction[];
  readonly #host: Host;
  readonly #models: Map<string, PciFunction[]>;
  readonly #labels = new Map<string, string | undefined>();
  /** The addresses of the physical functions that have virtual ones now. */
  readonly #split: ReadonlySet<string | undefined>;
  /**
   * The rules that `ruleFor` has made. Pools are told apart by their rule, so each is made once.
   */
  readonly #variants = { pf: new Map<Rule, Rule>(), vf: new Map<Rule, Rule>() };
  #makers: Map<string, string> | undefined;

  constructor(host: Host) {
    this.#host = host;
    this.all = host.pci.devices(() => true);
    this.#models = groupBy(this.all, modelOf);
    this.#split = new Set(this.all.map(({ physfn }) => physfn[0]));
  }

  /**
   * The rule for a function, given the one that its IDs and device files match. With SR-IOV, an
   * Intel GPU's virtual functions have the IDs and the driver of the physical one, though each is
   * only a part of it. So they get a pool of their own, and a physical function that is split is
   * not offered.
   */
  ruleFor(rule: Rule, member: PciFunction): Rule {
    if (rule.listed !== undefined) return rule;
    const [address] = member.physfn, physical = address && this.#host.pci.get(address);
    const isLookalike = physical && modelOf(physical) === modelOf(member);
    const sort = isLookalike ? "vf" : this.#split.has(member.name) && !rule.risk && "pf";
    if (!sort) return rule;
    const variant = this.#variants[sort].get(rule) ?? {
      ...rule,
      name: `${rule.name}-${sort}`,
      ...sort === "pf" ? { risk: SPLIT } : { about: `${rule.about}, of a virtual function` },
    };
    this.#variants[sort].set(rule, variant);
    return variant;
  }

  partOf(member: PciFunction, nodes: readonly string[] = []): Part {
    const id = modelOf(member), { name: address, driver } = member;
    if (!this.#labels.has(id)) this.#labels.set(id, this.#lookUp(member));
    return { bus: "pci", address, id, label: this.#labels.get(id), driver, nodes };
  }

  /**
   * The keys that select a pool of one model and nothing else, with addresses only as a last
   * resort.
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
    // Virtual functions come and go, so those of the pool are left out by their parent, not by
    // address.
    const parents = new Set(
      pool.filter((one) => this.#mayHaveLookalikes(one)).map(({ name }) => name),
    );
    if (strangers.every(({ physfn: [parent = ""] }) => parents.has(parent))) {
      const exclude = parents.size > 0 ? [{ physfn: oneOrMore([...parents]) }] : undefined;
      return { [kind]: model, exclude };
    }
    for (const key of ["class", "physfn"] as const) {
      const valueOf = (member: PciFunction): string => [member[key]].flat()[0] ?? "";
      const values = new Set(pool.map(valueOf));
      if (values.has("") || strangers.some((other) => values.has(valueOf(other)))) continue;
      return { [kind]: { ...model, [key]: oneOrMore([...values]) } };
    }
    const address = (members: readonly PciFunction[]) => oneOrMore(members.map(({ name }) => name));
    return strangers.length * 4 < pool.length && parents.size === 0
      ? { [kind]: model, exclude: [{ address: address(strangers) }] }
      : { [kind]: { ...model, address: address(pool) } };
  }

  /**
   * Whether virtual functions of this one would have its own device ID, even if it has none yet.
   */
  #mayHaveLookalikes({ directory, device }: PciFunction): boolean {
    const id = attributeOf(this.#host.sys, [directory], "sriov_vf_device");
    return id?.padStart(4, "0") === device;
  }

  /**
   * What the host's own list of PCI names calls a function. Names of resources never rest on it.
   */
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
