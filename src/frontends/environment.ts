// What the front ends are given from outside: the ports through which they reach the kubelet, the
// disk, the clock and the API server, and the paths from the command line. Tests give ones in
// memory.

import type { ApiServer } from "../core/api_server.ts";
import type { Clock } from "../core/clock.ts";
import type { Logger } from "../core/logger.ts";
import type { Transport } from "../core/transport.ts";
import type { DeliveryOptions } from "../delivery/delivery.ts";
import type { Kernel } from "../follow/kernel.ts";
import type { Hooks, HookSite } from "./hooks.ts";

/** The ports and places that the daemon runs on. */
export interface Environment extends DeliveryOptions {
  readonly transport: Transport;
  readonly logger: Logger;
  readonly clock: Clock;
  /**
   * The host paths that cannot be looked at, because what is at them under the host root is not the
   * host's.
   */
  readonly unseen?: RegExp | undefined;
}

/** All that the daemon is given, and a dry run of it too. */
export interface DaemonOptions extends Environment {
  readonly podResourcesSocket: string;
  readonly runtimeSocket: string;
  /** It is called only if a resource has `follow`. */
  readonly openKernel: () => Promise<Kernel>;
  /** The kubelet's plugins_registry, where a DRA driver's socket goes. */
  readonly registryDirectory: string;
  /** Whether to put Events on pods. */
  readonly events?: boolean | undefined;
  readonly nodeName: string | undefined;
  /** It is called only for `dra`, `evictAfter` and `events`. */
  readonly openApiServer: () => Promise<ApiServer>;
  /** Makes the hooks of the program that the daemon runs in, if it has any. */
  readonly createHooks?: ((site: HookSite & DaemonOptions) => Hooks) | undefined;
  /** Is told whenever a resource's standing with the kubelet changes. */
  readonly onStatus?: () => void;
}
