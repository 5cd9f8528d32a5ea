// The parts of the daemon that only some configs need: `follow`, which carries a replug into
// running containers, the /run/udev folders that `udev` gives to containers, and all that talks to
// the API server. The code of each is loaded at its first need, so that a node without it does not
// pay for it.

import type { Follower } from "../follow/follower.ts";
import type { DevicePlugin } from "../frontends/device_plugin.ts";
import { driversWithUnfinishedClaims } from "../frontends/dra/unfinished_claims.ts";
import type { DaemonOptions } from "../frontends/environment.ts";
import type { Hooks } from "../frontends/hooks.ts";
import type { Inventory } from "../inventory/inventory.ts";
import { type Binding, claimsByOwnIds } from "../model/binding.ts";
import type { ResourceSnapshot } from "../model/snapshot.ts";
import type { UdevFolders } from "../udev/folders.ts";
import type { ClusterSide } from "./cluster_side.ts";

/** Options for {@linkcode OptionalParts}. */
interface OptionalPartsOptions extends DaemonOptions {
  readonly inventory: Inventory;
  readonly hooks: Hooks | undefined;
  readonly plugin: (resource: string) => DevicePlugin | undefined;
  /** Whether this instance serves a resource, and does not stand by for another that does. */
  readonly owns: (resource: string) => boolean;
}

/**
 * Loads each part when the snapshot first calls for it, and passes the daemon's news on to those
 * that are loaded.
 */
export class OptionalParts {
  /** Undefined unless a resource has `follow`. */
  follower: Follower | undefined;
  /** Undefined until something needs the API server. */
  cluster: ClusterSide | undefined;
  readonly #options: OptionalPartsOptions;
  /** Undefined until a resource or a grant has `udev`. */
  #udev: UdevFolders | undefined;
  /** Set while a resource has `follow`. It resolves once there is a follower. */
  #following: Promise<void> | undefined;
  #joining: Promise<void> | undefined;
  #loadingUdev: Promise<void> | undefined;
  #isClosed = false;

  constructor(options: OptionalPartsOptions) {
    this.#options = options;
  }

  /** Resolves once every part that has been called for is there. */
  async loaded(): Promise<void> {
    await Promise.all([this.#following, this.#joining, this.#loadingUdev]);
  }

  /**
   * Takes each grant with where its hardware is now. This comes before the offers are worked out.
   */
  bound(bindings: readonly Binding[]): void {
    // The follower changes the containers' device rules at once. It sends udev's events later, by
    // which time the folders have the data that a program reads at such an event.
    this.follower?.update(bindings);
    this.#udev?.update(bindings);
  }

  /**
   * Takes what has changed in the snapshot.
   *
   * @param resources Those that are new or have changed. Undefined if none has, and none has gone.
   */
  published(grants: readonly Binding[], resources: readonly ResourceSnapshot[] | undefined): void {
    const { inventory, events } = this.#options;
    if (inventory.udev) this.#loadingUdev ??= this.#loadUdev();
    this.cluster?.update(grants);
    const needsApi = ({ spec, drivers, leftover }: ResourceSnapshot): boolean =>
      drivers.length > 0 || (!leftover && spec.evictAfterMs !== undefined);
    if (events || resources?.some(needsApi)) this.#joining ??= this.#join();
    if (resources) {
      this.#setFollowing(
        [...inventory.snapshot.resources.values()].some(({ spec }) => spec.follow),
      );
    }
  }

  /**
   * Is told the IDs of a container that has passed its start check.
   *
   * @throws {RpcError} If it must wait all the same.
   */
  async starting(resource: string, ids: readonly string[]): Promise<void> {
    await this.#loadingUdev;
    this.#udev?.starting(resource, ids);
    this.#followerOf(resource)?.starting(resource, ids);
  }

  /**
   * Is told when this instance has begun to own a resource, and whether another did just before.
   */
  owned(resource: string, isTakeover: boolean): void {
    this.#udev?.repair(resource);
    // The instance that this one has stood by for may have left such a claim.
    if (isTakeover) this.joinForUnfinishedClaims();
  }

  /** Is told when a resource's standing with the kubelet has changed. */
  statusChanged(resource: string): void {
    this.#followerOf(resource)?.look();
    this.cluster?.refreshSoon();
  }

  /**
   * Starts the API server's side if a claim could not be prepared earlier. Its pod cannot end until
   * the DRA driver has answered for that claim, whatever the config has now.
   */
  joinForUnfinishedClaims(): void {
    if (this.#joining || driversWithUnfinishedClaims(this.#options).length === 0) return;
    this.#joining = this.#join();
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    this.#udev?.close();
    this.#setFollowing(false);
    await this.cluster?.close();
  }

  async #join(): Promise<void> {
    const [{ ClusterSide }, server] = await Promise.all([
      import("./cluster_side.ts"),
      this.#options.openApiServer(),
    ]);
    if (this.#isClosed) return;
    this.cluster = new ClusterSide({
      ...this.#options,
      server,
      onStart: (resource, ids) => this.#followerOf(resource)?.starting(resource, ids),
    });
  }

  async #loadUdev(): Promise<void> {
    const { UdevFolders } = await import("../udev/folders.ts");
    if (this.#isClosed) return;
    const { inventory, owns } = this.#options;
    const owned = (): string[] => [...inventory.snapshot.resources.keys()].filter(owns);
    this.#udev = new UdevFolders({ ...this.#options, owned });
    this.#udev.update(inventory.snapshot.bindings);
  }

  #setFollowing(follows: boolean): void {
    if (!follows) {
      this.follower?.close();
      this.follower = this.#following = undefined;
      return;
    }
    const { inventory } = this.#options;
    this.#following ??= import("../follow/follower.ts").then(({ Follower }) => {
      if (this.#following === undefined) return;
      this.follower ??= new Follower({
        ...this.#options,
        bindings: inventory.snapshot.bindings,
        onFollowed: (binding, id, commonNumbers) =>
          inventory.noteFollowed(binding, id, commonNumbers),
        claims: () => claimsByOwnIds(inventory.snapshot.bindings),
      });
    });
  }

  #followerOf(resource: string): Follower | undefined {
    return this.#options.inventory.snapshot.resources.get(resource)?.spec.follow && this.follower;
  }
}
