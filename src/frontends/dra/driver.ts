// The DRA driver as the kubelet sees it: one socket, with registration, prepare, unprepare and
// health. This file holds the socket and wires the parts together. preparer.ts does the work of a
// prepare, slices.ts publishes the devices, and audit.ts makes up for calls that were lost.
//
// Two instances on a node, as in a rolling update, settle by that socket which of them serves the
// driver. The other stands by for the driver's resources too, since a prepare has to write their
// grants. A driver outlasts its place in the config for as long as it has claims, with no slices,
// because a pod with a claim cannot end until the kubelet has had it unprepared.

import { type Claim, DRAPlugin } from "../../../gen/dra/v1/api_pb.ts";
import { Registration } from "../../../gen/pluginregistration/v1/api_pb.ts";
import { messageOf } from "../../core/errors.ts";
import { unaryRoute } from "../../core/rpc.ts";
import type { Routes } from "../../core/transport.ts";
import { delay } from "../../core/waiting.ts";
import { deviceName } from "../../delivery/dra_device.ts";
import { Backoff } from "../../kube/api_backoff.ts";
import type { HolderSource } from "../../model/holder.ts";
import type { ResourceSnapshot } from "../../model/snapshot.ts";
import type { Status } from "../../plugin/plugin.ts";
import { holdSocket } from "../../plugin/socket_claim.ts";
import { GIVE_WAY_MS, Handover } from "../handover.ts";
import { auditClaims } from "./audit.ts";
import { type DeviceReport, Health } from "./health.ts";
import { Pools } from "./pools.ts";
import { Preparer, type PreparerOptions } from "./preparer.ts";
import { Slices } from "./slices.ts";
import { StrandedClaims } from "./stranded_claims.ts";
import { UnfinishedClaims } from "./unfinished_claims.ts";

const VERSIONS = ["v1.DRAResourceHealth", "v1alpha1.DRAResourceHealth", "v1.DRAPlugin"];
/**
 * The pauses before an audit and between its tries. A kubelet that has just started lists no pods,
 * so even the first one waits.
 */
const AUDIT = { firstMs: 2000, longestMs: 300_000 } as const;

const MESSAGES = {
  blocked: "Waiting for the kubelet's plugin registry",
  standby: "Standing by while another instance serves the driver",
  waiting: "Waiting for the kubelet to find the driver",
  registered: "Registered the driver with the kubelet",
} as const;

interface DriverOptions extends PreparerOptions {
  /** The kubelet's plugins_registry. */
  readonly registryDirectory: string;
  readonly holders: HolderSource;
  readonly onStatus: () => void;
  /** Is told the IDs of each claim that has been prepared. */
  readonly onStart: (resource: string, ids: readonly string[]) => void;
}

/**
 * One DRA driver. Its socket in the kubelet's registry also says which instance serves it: a
 * newcomer stands by, and neither registers nor publishes until that socket has closed.
 */
export class Driver {
  status: Status | undefined;
  /** How many prepares have failed. */
  failures = 0;
  /** The claims whose last prepare did not succeed. Their pods cannot end without an unprepare. */
  readonly failed: UnfinishedClaims;
  readonly stranded: StrandedClaims;
  readonly #options: DriverOptions;
  readonly #pools: Pools;
  readonly #preparer: Preparer;
  readonly #health: Health;
  readonly #handover: Handover;
  #resources: readonly ResourceSnapshot[] = [];
  #serving: { readonly stop: AbortController; readonly done: Promise<void> };
  /** Set while this instance has the socket. */
  #active:
    | { readonly stop: AbortController; readonly slices: Slices; auditing?: boolean }
    | undefined;

  constructor(options: DriverOptions) {
    const { driver, environment } = this.#options = options;
    this.failed = new UnfinishedClaims(
      driver,
      environment,
      () => this.status?.state === "registered",
    );
    this.stranded = new StrandedClaims(options);
    this.#pools = new Pools({ environment, claims: () => this.#preparer.recorded() });
    this.#preparer = new Preparer(options, this.#pools);
    this.#health = new Health(() => this.#reports(), environment.clock);
    this.#handover = new Handover(`driver ${driver}`, environment);
    this.#serving = this.#serve(Promise.resolve(), 0);
  }

  /**
   * Whether the config has a resource with this driver. If not, it runs only for the claims from
   * before.
   */
  get isConfigured(): boolean {
    return this.#resources.some(({ spec, leftover }) =>
      !leftover && spec.dra === this.#options.driver
    );
  }

  /**
   * Whether this instance's config has any of its resources, in either mode, and not only another's
   * claims.
   */
  get #isWanted(): boolean {
    return this.#resources.some(({ leftover }) => !leftover);
  }

  /**
   * Takes the resources that need this driver, after any change to them, their owners or their
   * grants.
   */
  update(resources: readonly ResourceSnapshot[]): void {
    const { driver, plugin } = this.#options, wasWanted = this.#isWanted;
    this.#resources = resources;
    this.#active?.slices.update(
      resources.filter(({ spec, leftover }) => spec.dra === driver && !leftover)
        .map((snapshot) => ({
          snapshot,
          isOwned: plugin(snapshot.spec.name)?.isOwner === true,
          claimed: this.#pools.claimed(snapshot.spec.name),
        })),
    );
    this.#health.touch();
    this.stranded.set(this.#strandedClaims());
    if (wasWanted !== this.#isWanted) this.#negotiate();
  }

  /**
   * Stops serving. Its slices stay for the next instance. If none comes, the kubelet deletes them
   * after 30 s.
   */
  async close(): Promise<void> {
    this.#stop();
    this.stranded.set([]);
    await this.#serving.done;
  }

  /**
   * A claim whose resource another instance owns is left to that instance, which may well have the
   * driver.
   */
  #strandedClaims(): string[] {
    if (this.status?.state === "registered" || this.status?.state === "standby") return [];
    return this.#preparer.recorded()
      .filter(({ entry }) => this.#options.plugin(entry.spec.name)?.isOwner)
      .map(({ response: { claim } }) => `${claim.namespace}/${claim.name}`);
  }

  #stop(): void {
    this.#handover.stop();
    this.#active?.stop.abort();
    this.#active = undefined;
    this.#serving.stop.abort();
  }

  #serve(after: Promise<void>, pauseMs: number): { stop: AbortController; done: Promise<void> } {
    const { driver, environment, registryDirectory } = this.#options;
    const stop = new AbortController(), { signal } = stop;
    const done = after.then(async () => {
      if (pauseMs > 0) await delay(pauseMs, signal, environment.clock).catch(() => {});
      await holdSocket(this.#routes(), {
        ...environment,
        resource: driver,
        pluginDirectory: registryDirectory,
        signal,
        onStatus: (status) => signal.aborted || this.#setStatus(status),
      });
    });
    return { stop, done };
  }

  #routes(): Routes {
    const { driver: name } = this.#options;
    const each = async <T>(claims: readonly Claim[], work: (claim: Claim) => Promise<T>) => {
      const answers = claims.map(async (claim) => [
        claim.uid,
        await work(claim).catch((error) => ({ error: messageOf(error) })),
      ]);
      return { claims: Object.fromEntries(await Promise.all(answers)) };
    };
    return {
      ...this.#health.routes,
      ...unaryRoute(Registration.method.getInfo, () => (
        { type: "DRAPlugin", name, supportedVersions: VERSIONS }
      )),
      ...unaryRoute(Registration.method.notifyRegistrationStatus, ({ pluginRegistered, error }) => {
        const refused = { state: "waiting", reason: `registration failed: ${error}` } as const;
        if (this.#active) this.#setStatus(pluginRegistered ? { state: "registered" } : refused);
        return {};
      }),
      ...unaryRoute(
        DRAPlugin.method.nodePrepareResources,
        ({ claims }, signal) => each(claims, (claim) => this.#prepare(claim, signal)),
      ),
      ...unaryRoute(
        DRAPlugin.method.nodeUnprepareResources,
        ({ claims }) => each(claims, (claim) => this.#unprepare(claim)),
      ),
    };
  }

  async #prepare({ namespace, name, uid }: Claim, signal: AbortSignal) {
    const { environment: { logger }, onStart } = this.#options;
    this.failed.add(uid);
    try {
      const devices = await this.#preparer.prepare({ namespace, name, uid }, signal);
      this.failed.delete(uid);
      for (const { entry, response } of this.#preparer.recorded(uid)) {
        onStart(entry.spec.name, response.ids);
      }
      return { devices };
    } catch (error) {
      this.failures++;
      logger.warn("Cannot prepare a claim", {
        claim: `${namespace}/${name}`,
        reason: messageOf(error),
      });
      void this.#audit(); // What stands in its way may be a claim that was never unprepared.
      throw error;
    }
  }

  async #unprepare({ uid }: Claim): Promise<object> {
    await this.#preparer.unprepare(uid);
    this.failed.delete(uid);
    return {};
  }

  #reports(): DeviceReport[] {
    const held = this.#options.inventory.snapshot.bindings;
    return held.flatMap(({ entry: { claims = [] }, problem }) =>
      claims.filter(({ claim }) => claim.driver === this.#options.driver).flatMap((
        { claim, ids },
      ) =>
        ids.map((id) => ({
          poolName: claim.pool,
          deviceName: deviceName(id),
          problem,
        }))
      )
    );
  }

  #setStatus(status: Status): void {
    const { driver, api, environment: { clock, logger }, registryDirectory, onStatus } =
      this.#options;
    const { state, reason } = status, before = this.status;
    this.status = status;
    if (state === "standby" || state === "blocked") {
      this.#active?.stop.abort();
      this.#active = undefined;
    } else if (this.#active === undefined) {
      const stop = new AbortController();
      const slices = new Slices({ api, clock, driver, pools: this.#pools, signal: stop.signal });
      this.#active = { stop, slices };
      // Slices deletes every slice that no resource accounts for, so it must have the resources at
      // once.
      this.update(this.#resources);
    }
    if (state === "registered") void this.#audit();
    // A reason names a socket that differs at each try, so a new reason alone is not worth a log
    // line.
    if (this.#isWanted && (state !== before?.state || !reason !== !before.reason)) {
      const fields = { driver, directory: registryDirectory, reason };
      logger[reason ? "warn" : "info"](MESSAGES[state], fields);
    }
    this.#negotiate();
    onStatus();
  }

  /** Runs an audit of the claims, and tries again until one succeeds. Only one runs at a time. */
  async #audit(): Promise<void> {
    const active = this.#active, { clock, logger } = this.#options.environment;
    if (active === undefined || active.auditing) return;
    active.auditing = true;
    const { signal } = active.stop, options = { ...this.#options, preparer: this.#preparer };
    const pauses = new Backoff(AUDIT);
    while (active.auditing && !signal.aborted) {
      await delay(pauses.next(), signal, clock)
        .then(() => auditClaims({ ...options, clock, logger, signal }))
        .then(() => active.auditing = false, () => {});
    }
  }

  /**
   * Any instance serves a driver that still has claims, even one that is not in its config. This
   * makes such an instance give way to one whose config has the driver. See handover.ts.
   */
  #negotiate(): void {
    const isOwner = this.#active !== undefined, isStandingBy = this.status?.state === "standby";
    this.#handover.negotiate({ isOwner, isStandingBy, isWanted: this.#isWanted }, () => {
      this.#stop();
      this.#serving = this.#serve(this.#serving.done, GIVE_WAY_MS);
      this.#setStatus({ state: "standby" });
    });
  }
}
