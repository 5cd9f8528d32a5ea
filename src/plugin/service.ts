// The five RPCs of the device plugin protocol, as routes for any transport. They check what the
// kubelet asks for, call the plugin's hooks under a deadline, and turn the results into the
// protocol's messages.

import {
  type ContainerPreferredAllocationRequest,
  DevicePlugin,
} from "../../gen/deviceplugin/v1beta1/api_pb.ts";
import type { Device, FullGrant } from "../core/device.ts";
import { Code, quote, RpcError } from "../core/errors.ts";
import { allocateResponseOf, mergeGrants } from "../core/grant.ts";
import { methodPath, unaryRoute } from "../core/rpc.ts";
import type { Routes } from "../core/transport.ts";
import { withDeadline } from "../core/waiting.ts";
import type { DeviceList } from "./device_list.ts";
import { CALL_TIMEOUTS_MS } from "./hook_rules.ts";
import type { Context, Plugin } from "./plugin.ts";

type Call = Parameters<Context["onCall"]>[0];

/** A plugin without its source of devices. */
export type Hooks<D extends Device> = Omit<Plugin<D>, "devices">;

/** A resource's devices: the list that the kubelet is sent, and what each ID stands for. */
export interface Catalog<D extends Device> {
  readonly list: DeviceList;
  get(id: string): D | undefined;
  isHealthy(device: D): boolean;
  /** Why a device is not healthy, if that is known. */
  reasonFor?(device: D): string | undefined;
}

/** The five RPCs of a plugin. */
export interface Service {
  readonly options: { preStartRequired: boolean; getPreferredAllocationAvailable: boolean };
  /** The routes for one socket. `onStream` is given the signal of each ListAndWatch call. */
  routes(onStream: (signal: AbortSignal) => void): Routes;
}

/** Answers the kubelet's calls from a catalog and the plugin's hooks. */
export function createService<D extends Device>(
  plugin: Hooks<D>,
  catalog: Catalog<D>,
  { resource, logger, clock, hookTimeoutMs, onCall }: Context,
): Service {
  const hook = <T>(call: Call, signal: AbortSignal, work: (signal: AbortSignal) => T) =>
    withDeadline(work, {
      what: `The ${call} hook`,
      ms: hookTimeoutMs ?? CALL_TIMEOUTS_MS[call],
      signal,
      clock,
    });

  /** Reports how a call went, and puts what failed in front of its error. */
  async function reported<T>(call: Call, action: string, work: () => Promise<T>): Promise<T> {
    try {
      const result = await work();
      onCall(call);
      return result;
    } catch (cause) {
      const { code, message } = RpcError.from(cause);
      const error = new RpcError(code, `Cannot ${action} ${resource}: ${message}`, { cause });
      logger.warn(error.message, { resource });
      onCall(call, error);
      throw error;
    }
  }

  function lookUp(ids: readonly string[]): D[] {
    return [...new Set(ids)].sort().map((id) => {
      const device = catalog.get(id);
      if (device) return device;
      throw new RpcError(Code.NotFound, `The device ${quote(id)} is unknown or absent`);
    });
  }

  const allocate = (ids: readonly string[], signal: AbortSignal): Promise<FullGrant> =>
    reported("allocate", "allocate", async () => {
      const devices = lookUp(ids);
      const ill = devices.find((device) => !catalog.isHealthy(device));
      if (ill) {
        const reason = catalog.reasonFor?.(ill);
        const message = `The device ${quote(ill.id)} is unhealthy${reason ? `: ${reason}` : ""}`;
        throw new RpcError(Code.FailedPrecondition, message);
      }
      const extra = await catalog.list.pinned(ids, async () => {
        if (plugin.allocate) {
          return await hook("allocate", signal, (s) => plugin.allocate?.(devices, s));
        }
      });
      const grant = mergeGrants(extra ? [...devices, extra] : devices);
      logger.debug("Allocated", { resource, ids: ids.join(" ") });
      return grant;
    });

  async function prefer(
    request: ContainerPreferredAllocationRequest,
    signal: AbortSignal,
  ): Promise<string[]> {
    const { availableDeviceIds, mustIncludeDeviceIds, allocationSize: size } = request;
    const known = (ids: string[]): D[] => ids.flatMap((id) => catalog.get(id) ?? []);
    const question = {
      available: known(availableDeviceIds).filter((device) => catalog.isHealthy(device)),
      required: known(mustIncludeDeviceIds),
      size,
    };
    const offered = new Set(availableDeviceIds);
    const wanted = await reported("prefer", "choose among", async () => {
      const devices = await hook("prefer", signal, (s) => plugin.prefer?.(question, s));
      return (devices ?? []).map((device) => device.id).filter((id) => offered.has(id));
    }).catch(() => []); // An error here would fail the pod, over mere advice.
    const chosen = new Set([...mustIncludeDeviceIds, ...wanted]);
    return [...chosen].slice(0, Math.max(size, mustIncludeDeviceIds.length));
  }

  const { method } = DevicePlugin;
  const options = {
    preStartRequired: plugin.preStart !== undefined,
    getPreferredAllocationAvailable: plugin.prefer !== undefined,
  };
  const unary: Routes = {
    ...unaryRoute(method.getDevicePluginOptions, () => options),
    ...unaryRoute(method.allocate, async ({ containerRequests }, signal) => {
      const containerResponses = [];
      for (const { devicesIds } of containerRequests) {
        containerResponses.push(allocateResponseOf(await allocate(devicesIds, signal)));
      }
      return { containerResponses };
    }),
    ...unaryRoute(method.getPreferredAllocation, async ({ containerRequests }, signal) => {
      const containerResponses = [];
      for (const request of containerRequests) {
        containerResponses.push({ deviceIds: await prefer(request, signal) });
      }
      return { containerResponses };
    }),
    ...unaryRoute(method.preStartContainer, async ({ devicesIds }, signal) => {
      await reported("preStart", "start a container with", async () => {
        await hook("preStart", signal, (s) => plugin.preStart?.(lookUp(devicesIds), s));
      });
      return {};
    }),
  };
  return {
    options,
    routes: (onStream) => ({
      ...unary,
      [methodPath(method.listAndWatch)]: {
        stream(_request, signal) {
          onStream(signal);
          return catalog.list.encoded.follow(signal);
        },
      },
    }),
  };
}
