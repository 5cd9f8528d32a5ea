import type { FullGrant } from "../core/device.ts";
import { messageOf } from "../core/errors.ts";
import type { Resources } from "./resources.ts";

/** What the kubelet's checkpoint holds for one container and one resource. */
export interface Allocation {
  readonly resource: string;
  readonly ids: readonly string[];
  readonly answer: FullGrant;
}

/** One container's request for one resource. */
export interface Request {
  readonly resource: string;
  /** How many devices, or exactly which. */
  readonly wanted: number | readonly string[];
  /** The IDs that other containers hold. */
  readonly taken: ReadonlySet<string>;
}

/** Picks devices and calls Allocate. Its errors carry the real kubelet's words. */
export async function allocate(
  resources: Resources,
  { resource, wanted, taken }: Request,
): Promise<Allocation> {
  const endpoint = resources.get(resource);
  if (endpoint === undefined) throw new Error(`cannot allocate unregistered device ${resource}`);
  const { plugin } = endpoint;
  const { healthy } = resources.view(resource);
  if (healthy.length === 0 || plugin === undefined) {
    throw new Error(`no healthy devices present; cannot allocate unhealthy devices ${resource}`);
  }
  const size = typeof wanted === "number" ? wanted : wanted.length;
  const available = healthy.filter((id) =>
    !taken.has(id) && (typeof wanted === "number" || wanted.includes(id))
  );
  if (available.length < size) {
    throw new Error(
      `requested number of devices unavailable for ${resource}. Requested: ${size}, ` +
        `Available: ${available.length}`,
    );
  }

  const preferred = !plugin.options.prefer ? [] : await plugin.prefer({ available, size })
    .catch((error) => {
      throw new Error(`device plugin GetPreferredAllocation rpc failed: ${messageOf(error)}`);
    });
  const free = new Set(available);
  const ids = [...new Set([...preferred.filter((id) => free.has(id)), ...available])].slice(
    0,
    size,
  );
  return { resource, ids, answer: await plugin.allocate(ids) };
}

/** Merges answers as the kubelet does: the first entry for a name or container path wins. */
export function firstWins(answers: readonly FullGrant[]): FullGrant {
  const first = <T>(items: readonly T[], key: (item: T) => string): T[] => {
    const kept = new Map<string, T>();
    for (const item of items) if (!kept.has(key(item))) kept.set(key(item), item);
    return [...kept.values()];
  };
  const byName = (key: "env" | "annotations"): Record<string, string> =>
    Object.fromEntries(first(answers.flatMap((a) => Object.entries(a[key])), ([name]) => name));
  return {
    nodes: first(answers.flatMap(({ nodes }) => nodes), (node) => node.containerPath),
    mounts: first(answers.flatMap(({ mounts }) => mounts), (mount) => mount.containerPath),
    env: byName("env"),
    annotations: byName("annotations"),
    cdi: [...new Set(answers.flatMap(({ cdi }) => cdi))],
  };
}
