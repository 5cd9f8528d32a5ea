// Brings the ledger's entry for a grant up to date with the hardware that its pods have now, so
// that the next search starts from where the device is now, and not from where it was at the
// Allocate.

import type { Located } from "../model/binding.ts";
import type { GrantedResponse, LedgerEntry, NodeKey } from "../model/entry.ts";
import type { Found } from "../model/finding.ts";
import type { DevicePath, Hardware } from "../model/hardware.ts";
import { holdsBeyond, pluginIds } from "../model/held.ts";
import { BY_SERIAL } from "../model/ids.ts";
import { ownNodes } from "../model/reach.ts";
import { grantedPaths, nodeKey } from "../model/responses.ts";
import { type ContainerNumbers, renumbered } from "../model/stale.ts";

/** Options for {@linkcode updatedEntry}. */
interface UpdateOptions {
  /** The paths that the grant's containers get. */
  readonly paths: readonly DevicePath[];
  /** The kernel's boot ID. */
  readonly boot: string;
  /** Whether no other grant would mind if it had the config's `count`. */
  readonly mayResize: boolean;
}

const NO_NUMBERS: ContainerNumbers = {
  numbers: undefined,
  stale: undefined,
  opened: undefined,
  stopped: undefined,
};

/** The entry with the keys, device files, numbers and spec that its hardware has now. */
export function updatedEntry(
  located: Located,
  found: Found,
  { paths, boot, mayResize }: UpdateOptions,
): LedgerEntry {
  const { entry, spec, lasting, isThisBoot } = located;
  const { hardware, keys, selected } = found;
  const byPath = new Map([...lasting, ...ownNodes(paths)].map((node) => [node.path, node]));
  const nodes = [...byPath.values()].map(nodeKey);

  // Without PreStartContainer nothing tells when a container has restarted, so no record could be
  // true.
  const numbers = spec.policy.startCheck
    ? renumbered(isThisBoot ? entry : {}, paths, () => pluginIds(located))
    : NO_NUMBERS;
  const former = isThisBoot ? [...entry.formerNodes ?? [], ...entry.nodes] : [];
  const formerNodes = stillOpened(former.filter(({ path }) => !byPath.has(path)), numbers);

  // After an edit of `count`, the grant takes the new one as soon as that would strand no pod.
  const resizes = selected && spec.policy.guarded && mayResize &&
    !holdsBeyond(located, hardware.count);
  const count = resizes ? hardware.count : entry.count;
  // `hooked` says that each container was recorded before it started, for the `release` hook. Under
  // a config with no such hook they are not, so the mark is taken off in case the hook comes back.
  const unhooked = <R extends GrantedResponse>(response: R): R =>
    response.hooked && !spec.hooks?.release ? { ...response, hooked: undefined } : response;
  const responses = entry.responses.map((response) => unhooked(completed(response, found)));
  const claims = entry.claims?.map(unhooked);
  const untraced = responses.some(({ damaged }) => damaged) ? entry.untraced : undefined;
  return {
    ...entry,
    ...numbers,
    spec,
    // A device that has stopped answering has no name to show, so it keeps the label that it had.
    label: keys.some(({ unread }) => unread) ? entry.label : hardware.label,
    keys,
    nodes,
    formerNodes,
    boot,
    count,
    responses,
    claims,
    untraced,
  };
}

/** Those of some device files whose numbers a container may still have. */
function stillOpened(
  nodes: readonly NodeKey[],
  { numbers = {}, stale = [], opened = [] }: ContainerNumbers,
): NodeKey[] | undefined {
  const had = new Set([numbers, ...[...stale, ...opened].map((group) => group.numbers)]
    .flatMap(Object.values));
  const byPath = new Map(nodes.map((node) => [node.path, node]));
  const kept = [...byPath.values()].filter(({ number }) => had.has(number));
  return kept.length > 0 ? kept : undefined;
}

/** Fills in the response of an ID that the kubelet showed and the ledger had no sound record of. */
function completed(
  response: GrantedResponse,
  { hardware, keys, settling }: Found,
): GrantedResponse {
  // The response is taken to have named what the hardware first shows.
  const paths = response.paths.length > 0 || settling ? response.paths : grantedPaths(hardware);
  const damaged = response.damaged && !isToldByItsId(hardware, keys) || undefined;
  return { ...response, paths, damaged };
}

/**
 * Whether the ID alone says which device it is, as a serial, a wwid or a link does. A damaged
 * record is then no loss, and the pod may restart.
 */
function isToldByItsId({ name, paths }: Hardware, [keys = {}]: Found["keys"]): boolean {
  const { serial, wwid, address, byPort } = keys;
  const isNamed = [serial, wwid].some((own) =>
    own !== undefined && [own, BY_SERIAL + own].includes(name)
  );
  // A mediated device's address is a UUID, where a PCI address may have another card by now.
  const isUuid = name === address && !name.includes(":");
  const isLink = paths.some(({ path, target }) => path === name && target !== name);
  return isNamed || isUuid || isLink || byPort === true;
}
