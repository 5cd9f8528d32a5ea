import { attempt, messageOf } from "../core/errors.ts";
import type { FileSystem } from "../core/file_system.ts";
import { safeName } from "../core/ids.ts";
import { join } from "../core/paths.ts";
import { equal, MultiMap } from "../core/values.ts";
import type { Binding } from "../model/binding.ts";
import { responsesOf } from "../model/entry.ts";
import type { CdiMode } from "../model/spec.ts";
import { cdiSpec } from "./cdi.ts";
import { Layout, type Places } from "./layout.ts";
import { linksOf, setLink } from "./links.ts";
import type { Member } from "./restart.ts";

type TagSet = readonly string[];

/** Options for a {@linkcode Delivery}. */
export interface DeliveryOptions extends Places {
  readonly fs: FileSystem;
}

/**
 * Keeps one resource's Allocate responses valid after a replug, by keeping the links and CDI specs
 * that they name. There are files only for granted hardware, and none while a container may not have it.
 */
export class Delivery {
  readonly layout: Layout;
  readonly #options: DeliveryOptions;
  readonly #held = new Map<string, Binding>();
  /** The sets that each piece of hardware is in, by its name. */
  readonly #sets = new MultiMap<string, TagSet>();
  #active = false;

  constructor(resource: string, options: DeliveryOptions) {
    this.#options = options;
    this.layout = new Layout(safeName(resource), options);
  }

  /** How a new grant can be delivered: beside its nodes, CDI is used only where a spec can be written. */
  modeFor(wanted: CdiMode | undefined): CdiMode | undefined {
    if (wanted !== "also") return wanted;
    return canWriteCdi(this.#options) ? wanted : undefined;
  }

  /** Takes a grant's new state. Returns why its files could not be written, if they could not. */
  update(held: Binding): string | undefined {
    const { name, ended } = held.entry,
      responses = responsesOf(held.entry),
      before = this.#held.get(name);
    if (ended) this.#held.delete(name);
    else this.#held.set(name, held);
    // A guess has a CDI name beside its nodes only where a new grant would.
    const named = responses.filter(({ cdi, guessed }) => !guessed || this.modeFor(cdi));
    for (const set of ended ? [] : named.flatMap(({ sets }) => sets)) {
      if (this.#sets.get(name).some((known) => equal(known, set))) continue;
      for (const tag of set) this.#sets.add(nameOf(tag), set);
    }
    if (before?.entry === held.entry && before.hardware === held.hardware) return undefined;
    return this.#write(name, before);
  }

  /** Starts or stops writing files. At the start, those that no grant names are removed. */
  setActive(active: boolean): string | undefined {
    const { fs, cdiDirectory } = this.#options, { layout } = this;
    if (!(this.#active = active)) return undefined;
    const wanted = new Set([...this.#held].flatMap(([name, held]) => [
      ...linksOf(held, layout).keys(),
      ...this.#sets.get(name).map((set) => layout.cdiSpec(layout.cdiDevice(set))),
    ]));
    const list = (directory: string): string[] => attempt(() => fs.list(directory)) ?? [];
    const present = [
      ...list(layout.links).map((name) => join(layout.links, name)),
      ...list(cdiDirectory).filter((name) => layout.ownsSpec(name)).map((name) =>
        join(cdiDirectory, name)
      ),
    ];
    for (const path of present) if (!wanted.has(path)) attempt(() => fs.remove(path));
    return [...this.#held.keys()].map((name) => this.#write(name)).find((error) => error);
  }

  /** Removes the specs of claims. They have no start check, so nothing else stops them going stale. */
  withdrawClaims(): void {
    const { layout } = this, held = this.#active ? [...this.#held.values()] : [];
    for (const { entry } of held.filter(({ entry }) => !entry.spec.fixed)) {
      for (const set of entry.claims?.flatMap(({ sets }) => sets) ?? []) {
        attempt(() => this.#options.fs.remove(layout.cdiSpec(layout.cdiDevice(set))));
      }
    }
  }

  /** Puts back whatever is amiss with some hardware's files. Returns why it could not. */
  repair(names: readonly string[]): string | undefined {
    return names.map((name) => this.#write(name)).find((error) => error);
  }

  #write(name: string, before?: Binding): string | undefined {
    const { fs } = this.#options, { layout } = this, held = this.#held.get(name);
    let failure: string | undefined;
    const keep = (path: string, write: (() => void) | undefined): void => {
      if (!this.#active) return;
      try {
        if (write) write();
        else fs.remove(path);
      } catch (error) {
        failure ??= messageOf(error);
        attempt(() => fs.remove(path)); // One that is out of date could lead to a neighbour's hardware.
      }
    };
    const links = held ? linksOf(held, layout) : new Map<string, undefined>();
    const old = before ? linksOf(before, layout).keys() : [];
    for (const path of new Set([...old, ...links.keys()])) {
      const target = links.get(path);
      keep(path, target === undefined ? undefined : () => setLink(fs, path, target, layout));
    }
    for (const set of this.#sets.get(name)) {
      const device = layout.cdiDevice(set), path = layout.cdiSpec(device);
      const members = this.#members(set);
      const write = members && ((): void => {
        const text = cdiSpec(layout, device, members);
        if (text !== fs.read(path)) fs.write(path, text);
      });
      keep(path, write);
    }
    return failure;
  }

  /** The hardware of a set, if all of it can be delivered. A set that no grant names is forgotten. */
  #members(set: TagSet): Member[] | undefined {
    const found = set.map((tag) => {
      const { entry, hardware } = this.#held.get(nameOf(tag)) ?? {};
      const responses = (entry ? responsesOf(entry) : []).filter((one) => one.tag === tag);
      const named = responses.some(({ sets }) => sets.some((known) => equal(known, set)));
      const response = responses.find(({ cdi }) => cdi);
      return {
        named,
        member: entry && hardware && response && { spec: entry.spec, hardware, response },
      };
    });
    if (!found.some(({ named }) => named)) {
      for (const tag of set) this.#sets.remove(nameOf(tag), (known) => known === set);
      return undefined;
    }
    const members = found.flatMap(({ member }) => member ?? []);
    return members.length === set.length ? members : undefined;
  }
}

/** Whether the CDI directory exists and takes a file. Runtimes read only its JSON and YAML files. */
function canWriteCdi({ fs, cdiDirectory }: DeliveryOptions): boolean {
  const probe = join(cdiDirectory, ".nodeplug");
  return attempt(() => {
    if (fs.entry(cdiDirectory) === undefined) return false;
    fs.link(probe, "probe");
    fs.remove(probe);
    return true;
  }) ?? false;
}

function nameOf(tag: string): string {
  return tag.replace(/\0[\da-f]*$/, "");
}
