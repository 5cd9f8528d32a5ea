// Removes what nodeplug keeps on a node, for every installation: its state folder, its CDI specs
// and its dead sockets. A running pod's containers need those links and specs to restart, so
// nothing is removed while a pod may hold a device. `force` overrides that, but never a daemon that
// runs.

import { attempt, InputError } from "../core/errors.ts";
import { safeName } from "../core/ids.ts";
import { join } from "../core/paths.ts";
import { stateDirectory, usesDirectory } from "../core/state_files.ts";
import { isServed } from "../core/transport.ts";
import { delay } from "../core/waiting.ts";
import type { DaemonOptions } from "../frontends/environment.ts";
import { holderSource } from "../kube/pod_resources.ts";
import { LedgerFiles } from "../ledger/files.ts";
import { TRUST_MS } from "../ledger/holders.ts";
import { Ledger } from "../ledger/ledger.ts";
import { holderKey, type Shown } from "../model/holder.ts";
import { prefixOf, socketPrefix } from "../plugin/ownership.ts";

const CDI_SPEC = /^nodeplug-[A-Za-z\d-]+-[\da-f]{12}(\.[\da-f]{12})?\.json$/;
const SOCKET = /^np-[\da-f]{12}-\w{8}\.sock$/;

/** Options for {@linkcode cleanNode}. */
interface CleanOptions extends DaemonOptions {
  /** Whether to go on although a pod may hold a device. */
  readonly force: boolean;
  readonly signal: AbortSignal;
  /** Is told that the kubelet must be asked again, and after how long. */
  readonly onWait: (ms: number) => void;
}

/**
 * Removes all that nodeplug keeps on a node, and returns the paths.
 *
 * @throws {InputError} If a daemon runs, a pod may hold a device, or a device awaits a program's
 *   `release` hook. Nothing has been removed then.
 */
export async function cleanNode(options: CleanOptions): Promise<string[]> {
  const { fs, pluginDirectory, cdiDirectory, force } = options,
    state = stateDirectory(pluginDirectory);
  const specs = (): string[] =>
    fs.list(cdiDirectory).filter((name) => CDI_SPEC.test(name)).map((name) =>
      join(cdiDirectory, name)
    );
  await deadSockets(options);
  // CDI specs with no state folder mean that the plugin directory is likely the wrong one. The
  // record of who holds their devices is then elsewhere, so nothing here can say that they are
  // unused.
  if (!force && !fs.entry(state) && specs().length > 0) {
    throw new InputError(
      `Cannot clean, as ${cdiDirectory} has nodeplug's specs and there is no ${state}. ` +
        "Check --plugin-directory, or give --force",
    );
  }
  const holders = force ? [] : await findHolders(options);
  if (holders.length > 0) {
    const lines = [...new Set(holders)].map((line) => `  ${line}\n`).join("");
    throw new InputError(
      `Cannot clean, as these could not restart:\n${lines}` +
        "Delete them and wait until they have gone, or give --force",
    );
  }
  const uses = usesDirectory(pluginDirectory);
  if (!force && fs.list(uses).some((name) => name.endsWith(".json"))) {
    throw new InputError(
      `Cannot clean, as ${uses} has devices that were used and have not been released. The next pod ` +
        "would get them as they are. Run their program until it has released them, or give --force",
    );
  }
  const paths = [
    // A daemon may have started while the kubelet was asked.
    ...await deadSockets(options),
    ...specs(),
    ...fs.entry(state) ? [state] : [],
  ];
  for (const path of paths) fs.remove(path);
  return paths;
}

/**
 * The sockets of nodeplug's that nobody serves. It throws if a daemon serves one. A plugin that is
 * written with the library names its sockets alike, so a live socket in the plugin directory counts
 * only if its resource has files in the state folder.
 */
async function deadSockets(options: CleanOptions): Promise<string[]> {
  const { transport, pluginDirectory, registryDirectory } = options, dead = [];
  const state = stateDirectory(pluginDirectory),
    ours = new Set([...keysIn(options)].map(socketPrefix));
  for (const directory of [state, pluginDirectory, registryDirectory]) {
    for (const name of attempt(() => transport.sockets(directory)) ?? []) {
      const path = join(directory, name);
      if (directory !== state && !SOCKET.test(name)) continue;
      if (!await isServed(transport, path)) dead.push(...directory === state ? [] : [path]);
      else if (directory !== pluginDirectory || ours.has(prefixOf(name))) {
        throw new InputError(`Cannot clean while nodeplug runs: it serves ${path}`);
      }
    }
  }
  return dead;
}

/** The `safeName` of each resource that has files in the state folder. */
function keysIn({ fs, pluginDirectory }: CleanOptions): Set<string> {
  const names = [
    ...fs.list(stateDirectory(pluginDirectory)),
    ...new LedgerFiles(fs, pluginDirectory).list(),
  ];
  return new Set(names.flatMap((name) => /^[^.]+-[\da-f]{12}/.exec(name) ?? []));
}

/**
 * Who may still hold a device that nodeplug has recorded as granted, each as a phrase for people.
 */
async function findHolders(options: CleanOptions): Promise<string[]> {
  const { fs, pluginDirectory, clock, signal, onWait } = options, source = holderSource(options);
  const files = new LedgerFiles(fs, pluginDirectory), keys = keysIn(options);
  const ledger = new Ledger({ ...options, files, onChange() {}, readOnly: true });
  ledger.close();
  const isRecorded = ({ resource, id }: Shown): boolean =>
    ledger.find(resource, id) !== undefined ||
    (keys.has(safeName(resource)) && files.readVersion1(resource) !== undefined);
  const claims = ledger.live.flatMap(({ entry }) => entry.claims?.map(({ claim }) => claim) ?? []);
  const named = source.checkpoint()?.filter(isRecorded);
  // The kubelet's checkpoint file has every holder, but also pods that have gone since it was
  // written. So these are only suspects, and the kubelet is asked about them.
  const doubted = [
    ...named?.map((one) => `whatever holds ${holderKey(one)}`) ??
      ledger.live.filter(({ holders }) => holders.size > 0).map((one) =>
        `whatever holds ${one.entry.spec.name}`
      ),
    ...claims.map(({ namespace, name }) => `the pods of the ResourceClaim ${namespace}/${name}`),
  ];
  if (doubted.length === 0 && (named || keys.size === 0)) return [];

  const ask = async (): Promise<string[]> => {
    const users = (await source.claimUsers()).filter((user) =>
      claims.some(({ namespace, name }) => user.namespace === namespace && user.claim === name)
    );
    const pods = [...(await source.list()).filter(isRecorded), ...users];
    return pods.map(({ namespace, pod }) => `pod ${namespace}/${pod}`);
  };
  try {
    const run = source.run(), first = await ask();
    if (first.length > 0) return first;
    // A kubelet that has just started lists no pods. An empty list is believed only if the same
    // kubelet gives it again after a while.
    onWait(TRUST_MS);
    await delay(TRUST_MS, signal, clock);
    const second = await ask();
    return source.run() === run ? second : doubted;
  } catch {
    signal.throwIfAborted();
    return doubted.map((line) => `${line}, if any: no kubelet answers at ${source.socket}`);
  }
}
