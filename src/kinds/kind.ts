import type { HostNode } from "../core/host_node.ts";
import { equal, sharedEnds } from "../core/values.ts";
import type { Host } from "../host/host.ts";
import type { GrantedPath } from "../model/grant.ts";
import type { Hardware, Keys, Miss } from "../model/hardware.ts";

/** How one kind of resource finds hardware. Both functions only read the host, and may throw. */
export interface Kind<S> {
  /** All that the source selects now. */
  scan(host: Host, source: S): Scan;
  /** What has become of one piece of granted hardware. It reads that alone, not the whole bus. */
  find(host: Host, source: S, granted: Granted): Finding;
}

/** What one look at the host found for one resource. */
export interface Scan {
  readonly hardware: readonly Hardware[];
  readonly misses: readonly Miss[];
  /** Hardware that is not ready to be offered, but that no later resource may take meanwhile. */
  readonly reserved?: readonly Hardware[];
  /** The paths that come with all its hardware, each as shared hardware of its own. */
  readonly shared?: readonly Hardware[];
  /** Why none of its hardware can go to a new pod, if something that comes with it is missing. */
  readonly lack?: string;
}

/** The scan of a resource that has not been scanned. */
export const NO_SCAN: Scan = { hardware: [], misses: [] };

/** All that a scan keeps from later resources, in the order in which it is given nodes. */
export function claimedBy({ shared = [], hardware, reserved = [] }: Scan): readonly Hardware[] {
  return shared.length + reserved.length > 0 ? shared.concat(hardware, reserved) : hardware;
}

/** What the ledger knows of granted hardware. */
export interface Granted {
  readonly name: string;
  readonly keys: readonly Keys[];
  readonly paths: readonly GrantedPath[];
  /** Those of its nodes that have lasted since it was last seen. */
  readonly nodes: readonly HostNode[];
}

/** Granted hardware that is there, or the reason that it is not. */
export type Finding = Found | Missing;

export interface Found {
  readonly hardware: Hardware;
  readonly keys: readonly Keys[];
  /** Whether it is the same physical device, and not merely what the rule accepts in its place. */
  readonly sure: boolean;
  /** Whether the source offers it, under the kind of ID that it was granted by. */
  readonly selected: boolean;
  /** Whether the hardware's problem will pass in a moment. */
  readonly settling?: boolean;
  /** The numbers of the nodes that would give access to a granted one that is away. */
  readonly suspects?: readonly number[];
}

export interface Missing {
  readonly hardware?: undefined;
  readonly keys?: readonly Keys[];
  /** What happened to the device, and what to do. */
  readonly problem: string;
  /** The numbers of the nodes of whatever shares a key with it, and so may be it. */
  readonly suspects: readonly number[];
  /** Set if something could not be read, so that it may well be there. */
  readonly unsure?: boolean | undefined;
}

/** The problem of a device that is simply away. */
export const GONE = "it is gone. The container starts once it is back";

const remembered = new WeakMap<object, WeakMap<object, { inputs: unknown[]; value: unknown }>>();

/**
 * Returns a function that builds a value once for each object from the host, and again only if one of
 * its other inputs is another object. Hardware that has not changed then stays one object, which
 * spares every later step its work.
 *
 * @param owner The part of the config that the value also depends on.
 */
export function memo<K extends object, I extends unknown[], V>(
  owner: object,
  build: (key: K, ...inputs: I) => V,
): (key: K, ...inputs: I) => V {
  const values = remembered.get(owner) ?? new WeakMap();
  remembered.set(owner, values);
  return (key, ...inputs) => {
    const known = values.get(key);
    const isSame = known?.inputs.length === inputs.length &&
      inputs.every((input, i) => input === known.inputs[i]);
    if (isSame) return known.value as V;
    const value = build(key, ...inputs);
    values.set(key, { inputs: inputs.length > 0 ? inputs : NO_INPUTS, value });
    return value;
  };
}

const NO_INPUTS: unknown[] = [];

/** `after`, with the objects of `before` in place of those that are equal to them. */
export function reuse(
  before: readonly Hardware[],
  after: readonly Hardware[],
): readonly Hardware[] {
  const [head, tail] = sharedEnds(before, after), end = after.length - tail;
  if (head + tail === Math.min(before.length, after.length)) return after;
  const known = new Map(before.slice(head, before.length - tail).map((old) => [old.name, old]));
  const middle = after.slice(head, end).map((hardware) => {
    const old = known.get(hardware.name);
    return old && equal(old, hardware) ? old : hardware;
  });
  return after.slice(0, head).concat(middle, after.slice(end));
}
