// Keeps the files that a resource's pods start from: the links that an Allocate response names, the
// CDI specs, and the metadata files of claims. The kubelet replays one response at every restart,
// so it is these files that lead a container to its hardware after a replug.
//
// The rule throughout is that a missing file is safe and an outdated one is not. A missing file
// fails the start, and the kubelet tries again. An outdated one may lead to a neighbour's hardware.

import type { Clock } from "../core/clock.ts";
import { attempt, Code, messageOf, RpcError } from "../core/errors.ts";
import type { FileSystem } from "../core/file_system.ts";
import { join } from "../core/paths.ts";
import type { Binding } from "../model/binding.ts";
import { responsesOf } from "../model/entry.ts";
import type { CdiMode } from "../model/spec.ts";
import { cdiSpec, needsWitnesses } from "./cdi.ts";
import { CdiSets, type TagSet } from "./cdi_sets.ts";
import { refreshFile, setFile } from "./files.ts";
import { Layout, type Places } from "./layout.ts";
import { linksOf, pointLink } from "./links.ts";
import { metadataFile } from "./metadata_file.ts";
import { Rechecks } from "./rechecks.ts";

/** Where a {@linkcode Delivery} keeps its files. */
export interface DeliveryOptions extends Places {
  readonly fs: FileSystem;
}

/** A file that could not be put right. */
interface Failure {
  readonly reason: string;
  /** Whether a container must not be started meanwhile. */
  readonly stopsStart: boolean;
}

/**
 * The files of one resource. There are files only for granted hardware, and no link or spec while a
 * container may not have it.
 *
 * It must be told of every change to a grant, through `update`, whether or not this instance serves
 * the resource. It touches the disk only between `setActive(true)` and `setActive(false)`, and in
 * that time it also puts back whatever is deleted or damaged. Only `ensure` throws: each failure
 * goes to `onFailure`.
 */
export class Delivery {
  readonly layout: Layout;
  readonly #options: DeliveryOptions;
  readonly #onFailure: (failure: Failure) => void;
  /** The grants that have not ended, by the name of their hardware. */
  readonly #held = new Map<string, Binding>();
  readonly #sets = new CdiSets(this.#held);
  readonly #rechecks: Rechecks;
  /** The files that could not be put right at the last try, by their paths. */
  readonly #failed = new Map<string, Failure>();
  #active = false;

  /**
   * @param onFailure Is told when a file cannot be put right, but not again while it fails in the
   *   same way.
   */
  constructor(
    resource: string,
    options: DeliveryOptions & { readonly clock: Clock },
    onFailure: (failure: Failure) => void,
  ) {
    this.#options = options;
    this.#onFailure = onFailure;
    this.layout = Layout.of(resource, options);
    this.#rechecks = new Rechecks(
      options.clock,
      (name) => this.#repair(name === undefined ? [...this.#held.keys()] : [name]),
    );
  }

  /** Whether it is keeping the files. */
  get isActive(): boolean {
    return this.#active;
  }

  /**
   * How a new grant can be delivered. With "only" the response has just a CDI name. With "also" it
   * has one beside its device files, which is left out if specs cannot be written.
   */
  modeFor(wanted: CdiMode | undefined): CdiMode | undefined {
    if (wanted !== "also") return wanted;
    return canWriteCdi(this.#options) ? wanted : undefined;
  }

  /** Whether the last try to write the spec of a set failed. */
  lacksSpec(set: TagSet): boolean {
    return this.#failed.size > 0 && this.#failed.has(this.layout.cdiSpecOf(set));
  }

  /** Takes a grant's new state, and brings its files in line. */
  update(held: Binding): void {
    const { name, ended } = held.entry, before = this.#held.get(name);
    if (ended) this.#held.delete(name);
    else this.#held.set(name, held);
    for (const response of ended ? [] : responsesOf(held.entry)) {
      // A response that was never recorded is taken to have a CDI name only if a new one would.
      if (!response.guessed || this.modeFor(response.cdi)) this.#sets.add(name, response);
    }
    if (before?.entry === held.entry && before.hardware === held.hardware) return;
    this.#write(name, before);
    if (!this.#active || this.#held.size === 0) this.#rechecks.stop();
    else this.#recheck(held, before);
  }

  /** Starts or stops keeping the files. At the start, those that no grant names are removed. */
  setActive(active: boolean): void {
    this.#active = active;
    this.#failed.clear();
    if (!active) return this.#rechecks.stop();
    this.#removeUnnamed();
    this.#repair([...this.#held.keys()]);
    for (const held of this.#held.values()) this.#recheck(held, undefined);
  }

  /**
   * Removes the CDI specs of claims, for a daemon that is about to stop keeping them. The kubelet
   * restarts a claim's container without asking, so a spec that nobody keeps true could lead it to
   * other hardware. Those of fixed device files, such as /dev/fuse, cannot, and stay.
   */
  withdrawClaims(): void {
    const held = this.#active ? [...this.#held.values()] : [];
    for (const { entry } of held.filter(({ entry }) => !entry.spec.fixed)) {
      for (const set of entry.claims?.flatMap(({ sets }) => sets) ?? []) {
        attempt(() => this.#options.fs.remove(this.layout.cdiSpecOf(set)));
      }
    }
  }

  /**
   * Puts back whatever is amiss with some hardware's files, for a container that is about to start.
   *
   * @throws {RpcError} If a file that it needs cannot be put right.
   */
  ensure(names: readonly string[]): void {
    const failure = this.#repair(names).find(({ stopsStart }) => stopsStart);
    if (failure === undefined) return;
    const message =
      `Its files cannot be kept: ${failure.reason}. The container starts once they can`;
    throw new RpcError(Code.FailedPrecondition, message);
  }

  /** Puts back whatever is amiss with some hardware's files. Returns what could not be. */
  #repair(names: readonly string[]): Failure[] {
    return names.flatMap((name) => this.#write(name));
  }

  #recheck({ entry, hardware }: Binding, before: Binding | undefined): void {
    this.#rechecks.poll();
    // A device plugin's files are repaired at the start check, so only a claim's must be right
    // sooner.
    const isNew = hardware !== before?.hardware || !before?.entry.claims;
    if (entry.claims && hardware && isNew) this.#rechecks.awaitUdev(entry.name);
  }

  /** @param before The grant's last state, whose links may have to go. */
  #write(name: string, before?: Binding): Failure[] {
    const { fs } = this.#options, { layout } = this, held = this.#held.get(name);
    const links = held ? linksOf(held, layout) : new Map<string, undefined>();
    const old = before ? linksOf(before, layout).keys() : [];
    const ofLinks = [...new Set([...old, ...links.keys()])].flatMap((path) =>
      this.#keep(path, () => {
        const target = links.get(path);
        return target === undefined ? fs.remove(path) : pointLink(fs, path, target, layout);
      })
    );
    return [...ofLinks, ...this.#sets.of(name).flatMap((set) => this.#writeSet(set))];
  }

  #writeSet(set: TagSet): Failure[] {
    const host = this.#options, { fs } = host, { layout } = this, isNamed = this.#sets.isNamed(set);
    const device = layout.cdiDevice(set), path = layout.cdiSpec(device);
    const members = isNamed ? this.#sets.members(set) : undefined;
    if (!isNamed) this.#sets.forget(set);
    if (members === undefined) return this.#keep(path, () => fs.remove(path));

    const { claim, cdi } = members[0]?.response ?? {};
    // The metadata file comes first, as the spec mounts it. It only describes, and gives no access.
    const ofMetadata = claim === undefined ? [] : this.#keep(
      layout.claimFile(claim),
      (path) => refreshFile(fs, path, metadataFile(claim, members)),
    );
    const writeSpec = (): void => {
      if (!claim && members.some(needsWitnesses)) setFile(fs, layout.witnessFile, "");
      const text = cdiSpec(device, members, { layout, host });
      if (text === undefined) fs.remove(path);
      else setFile(fs, path, text);
    };
    // A response that also lists its device files can do without the spec. A runtime with CDI off
    // then starts the container, and one with CDI on refuses it by itself.
    return [...ofMetadata, ...this.#keep(path, writeSpec, { isOptional: cdi === "also" })];
  }

  /**
   * Runs `put`, and if that fails removes the file, which may be outdated. Returns the failure, if
   * any.
   */
  #keep(path: string, put: (path: string) => void, { isOptional = false } = {}): Failure[] {
    if (!this.#active) return [];
    try {
      put(path);
      this.#failed.delete(path);
      return [];
    } catch (error) {
      const isGone = attempt(() => (this.#options.fs.remove(path), true)) ?? false;
      const failure = { reason: messageOf(error), stopsStart: !isOptional || !isGone };
      if (this.#failed.get(path)?.reason !== failure.reason) this.#onFailure(failure);
      this.#failed.set(path, failure);
      return [failure];
    }
  }

  /** Removes the links and specs of grants that ended while no instance served the resource. */
  #removeUnnamed(): void {
    const { fs, cdiDirectory } = this.#options, { layout } = this;
    const wanted = new Set([...this.#held].flatMap(([name, held]) => [
      ...linksOf(held, layout).keys(),
      ...this.#sets.of(name).map((set) => layout.cdiSpecOf(set)),
    ]));
    const list = (directory: string): string[] => attempt(() => fs.list(directory)) ?? [];
    const specs = list(cdiDirectory).filter((name) => layout.ownsSpec(name));
    const present = [
      ...[layout.links, layout.optionalLinks].flatMap((at) =>
        list(at).map((name) => join(at, name))
      ),
      ...specs.map((name) => join(cdiDirectory, name)),
    ];
    for (const path of present) if (!wanted.has(path)) attempt(() => fs.remove(path));
  }
}

/**
 * Whether the CDI directory exists and is writable. Runtimes ignore the probe, as it is not JSON or
 * YAML.
 */
function canWriteCdi({ fs, cdiDirectory }: DeliveryOptions): boolean {
  const probe = join(cdiDirectory, ".nodeplug");
  return attempt(() => {
    if (fs.entry(cdiDirectory) === undefined) return false;
    fs.link(probe, "probe");
    fs.remove(probe);
    return true;
  }) ?? false;
}
