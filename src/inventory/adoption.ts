// Works out what an ID stands for when the ledger has no entry for it. Such an ID was granted by
// release 0.1.0 or by another plugin, or its entry has been lost. The answer comes from the
// resource that offers the ID now, or failing that from the ID's own form:
//
//     /dev/ttyUSB0            a path, and with "#2" after it a share of that
//     serial-A50285BI         a USB device, by its serial
//     0000:00:14.0-usbv2-3    a USB device, by its port
//     0000:01:00.0            a PCI function, or with a UUID a mediated device
//     bundle                  the resource's bundle
//     /dev/disk/by-…~9f2c…    a name that was too long, and ends in its hash
//     40 hex digits           a hash of paths, from generic-device-plugin

import { attempt } from "../core/errors.ts";
import { escapeGlob } from "../core/glob.ts";
import type { HostNode } from "../core/host_node.ts";
import { deviceId } from "../core/ids.ts";
import { PCI_ADDRESS, UUID } from "../host/names.ts";
import { BUNDLE } from "../kinds/bundle.ts";
import type { Version1 } from "../ledger/files.ts";
import type { GrantedPath, GrantedResponse, LedgerEntry } from "../model/entry.ts";
import type { Hardware } from "../model/hardware.ts";
import { HUB, type Keys } from "../model/keys.ts";
import { BY_SERIAL, genericId, shareId, shareOf, withoutShare } from "../model/ids.ts";
import { entryFor, firstTag, grantedPaths, nodeKey } from "../model/responses.ts";
import type { CdiMode, Policy, ResourceSpec, Source } from "../model/spec.ts";

const OURS: Policy = {
  format: "nodeplug",
  ids: "name",
  guarded: true,
  startCheck: true,
  ownVariable: true,
};
const FOREIGN: Policy = { ...OURS, format: "unknown", guarded: false, startCheck: false };
/**
 * The count that another plugin's device is taken to have. Nothing tells whether that plugin shares
 * it, so it is taken for shared, and holds back only what nodeplug offers as exclusive.
 */
const FOREIGN_COUNT = 2;

/** What is known about an ID that the ledger lacks. */
export interface Clues {
  readonly resource: string;
  readonly id: string;
  /** The resource of that name in the config, and the hardware that it offers under the ID. */
  readonly spec: ResourceSpec | undefined;
  readonly offered: Hardware | undefined;
  readonly version1: Version1 | undefined;
  /** How its pod's response delivers it, if the kubelet's checkpoint tells. */
  readonly delivery: CdiMode | "direct" | undefined;
  /** The exclusive hardware in nodeplug's format, among which a hashed ID is looked for. */
  readonly candidates: () => readonly Hardware[];
  /** The resource in nodeplug's format that has hardware of this name, if one does. */
  readonly resourceWith: (name: string) => ResourceSpec | undefined;
  /** Whether the ledger has a file for this hardware that cannot be read. */
  readonly isDamaged: (spec: ResourceSpec, name: string) => boolean;
  /** The device file that each link of some hardware leads to, or undefined where it has gone. */
  readonly linked: (resource: string, name: string) => readonly (HostNode | undefined)[];
}

/** An entry without the boot that it was made in. */
type Adopted = Omit<LedgerEntry, "boot">;
type Outline = Omit<Adopted, "responses">;
type Form = { readonly source: Source; readonly keys: Keys };

/** Whether only nodeplug's own format could have made this ID. */
export function looksOurs(id: string): boolean {
  return /~[\da-f]{16}(#\d+)?$/.test(id) || nameIn(id) === BUNDLE;
}

/** An entry for the ID, or undefined if nothing tells what it stands for. */
export function adopt(clues: Clues): Adopted | undefined {
  const { id, spec, offered } = clues;
  if (spec?.source.kind === "devices" && !offered) {
    // The program's list says what the ID stands for, whenever it comes to have it.
    const entry = { spec, name: id, count: 1, keys: [], nodes: [] };
    return { ...entry, responses: responsesOf(entry, clues) };
  }
  if (!offered && /^[\da-f]{40}$/.test(id)) return fromGeneric(clues);
  const entry = spec && offered ? entryFor(spec, offered) : fromOwnForm(clues);
  if (entry === undefined) return undefined;
  const traces = clues.isDamaged(entry.spec, entry.name) ? tracesOf(entry, clues) : {};
  return { ...entry, ...traces, responses: responsesOf(entry, clues) };
}

/**
 * An ID that names a port or a place does not tell where its device is, as that may have moved
 * since the grant. The grant's links show where it last was. If they do not, it may be any device.
 */
function tracesOf({ spec, name, nodes }: Outline, { linked }: Clues): Partial<Adopted> {
  const mayHaveMoved = ["usb", "hub", "sysfs"].includes(spec.source.kind);
  if (!mayHaveMoved || name.startsWith(BY_SERIAL)) return {};
  const targets = linked(spec.name, name);
  const found = targets.flatMap((node) => node ? nodeKey(node) : []);
  const all = new Map([...nodes, ...found].map((node) => [node.path, node]));
  const isTraced = found.length > 0 && found.length === targets.length;
  return { nodes: [...all.values()], untraced: !isTraced || undefined };
}

/**
 * What the ID's pod was given, as release 0.1.0 (format version 1) recorded it or else as the
 * config would give it.
 */
function responsesOf(entry: Outline, clues: Clues): GrantedResponse[] {
  const { id, offered, version1 } = clues, { spec, name, count } = entry;
  const damaged = version1?.damaged || clues.isDamaged(spec, name) || undefined;
  // The pod may be from before an edit of `cdi`, or from before that was the default on CRI-O.
  const delivery = clues.delivery ?? spec.cdi;
  const given = delivery === "direct" ? undefined : delivery;
  // Version 1 has records for a path only if it went through CDI, and then none for its ID.
  const cdi = version1 ? "only" : given, tag = firstTag(name, cdi);
  const together = version1?.sets.filter((set) => set.includes(name)).slice(-count) ?? [];
  const guess: GrantedResponse = {
    cdi,
    tag,
    sets: cdi ? [[tag], ...together] : [],
    paths: offered ? grantedPaths(offered) : [],
    udev: spec.udev && !version1 ? { occupied: [] } : undefined,
    guessed: true,
    damaged,
  };

  const recorded = new Map<string, GrantedResponse & { ids: string[] }>();
  for (const [other, hostPaths] of Object.entries(version1?.paths ?? {})) {
    const isShare = shareOf(other) < count && shareId(spec, entry, shareOf(other)) === other;
    if (!isShare || hostPaths.length === 0) continue;
    const key = hostPaths.join("\0"), paths = hostPaths.map((path) => fromVersion1(path, offered));
    const response = recorded.get(key) ?? { ids: [], tag: name, sets: [], paths, damaged };
    recorded.set(key, response);
    response.ids.push(other);
  }
  const all = [...recorded.values()], own = all.find(({ ids }) => ids.includes(id));
  if (!own || (count > 1 && spec.cdi === "only")) return [guess, ...all];
  return [{ ...own, ids: undefined }, ...all.filter((response) => response !== own)];
}

/** generic-device-plugin hashes an ID from its host paths, so it is tried on the paths at hand. */
function fromGeneric({ resource, id, candidates }: Clues): Adopted | undefined {
  const paths = candidates().flatMap(({ paths }) => [
    ...paths.flatMap(({ path, target }) => path === target ? [[path]] : [[path], [target]]),
    ...paths.length > 1 ? [paths.map(({ path }) => path)] : [],
  ]).find((paths) => genericId(paths.join(""), 0) === id);
  if (paths === undefined) return undefined;
  const name = paths.join(""), source = { kind: "groups" as const, groups: [] };
  const granted = paths.map((path) => ({ path, containerPath: path }));
  return {
    spec: { name: resource, policy: { ...FOREIGN, ids: "sha1" }, source },
    name,
    count: FOREIGN_COUNT,
    keys: [],
    nodes: [],
    responses: [{ tag: name, sets: [], paths: granted, guessed: true }],
  };
}

/** Reads the hardware's name out of an ID that is spelt as nodeplug spells them. */
function fromOwnForm(clues: Clues): Outline | undefined {
  const { resource, id, spec, version1 } = clues;
  const name = id.includes("~") ? unhash(id, clues.candidates()) : nameIn(id);
  if (name === undefined) return undefined;
  const current = spec ?? renamedFrom(name, clues);
  // Every bundle has the same name, so another resource's says nothing about this one.
  const form = formIn(name === BUNDLE ? spec : current, name) ?? formOf(name);
  if (form === undefined) return undefined;

  const isOurs = current ? current.policy.guarded : version1 !== undefined;
  const isSameKind = isOurs && current?.source.kind === form.source.kind;
  const made = { name: resource, policy: isOurs ? OURS : FOREIGN, source: form.source };
  const count = isOurs ? countOf(current) : FOREIGN_COUNT;
  return {
    spec: isSameKind ? spec ?? { ...current, name: resource } : made,
    name,
    count: Math.max(count, shareOf(id) + 1),
    keys: [form.keys],
    nodes: [],
  };
}

/** A resource in the same domain that has this very hardware is taken for the old one, renamed. */
function renamedFrom(name: string, clues: Clues): ResourceSpec | undefined {
  // Other plugins use addresses as IDs too, so for those it takes a record of version 1.
  const isAddress = PCI_ADDRESS.test(name) || UUID.test(name);
  if (isAddress && !clues.version1) return undefined;
  const other = clues.resourceWith(name);
  const domain = clues.resource.replace(/[^/]*$/, "");
  return other?.name.startsWith(domain) ? other : undefined;
}

function countOf(spec: ResourceSpec | undefined): number {
  return spec && "count" in spec.source ? spec.source.count : 1;
}

function nameIn(id: string): string | undefined {
  return attempt(() => decodeURIComponent(withoutShare(id)));
}

function unhash(id: string, candidates: readonly Hardware[]): string | undefined {
  const names = candidates.flatMap((
    { name, paths },
  ) => [name, ...paths.flatMap((p) => [p.path, p.target])]);
  return [...new Set(names)].find((name) => deviceId(name, shareOf(id)) === id);
}

/**
 * Like `formOf`, for a resource whose kind is known. The name alone can mislead: a PCI address may
 * be of `pci` as well as `vfio`, and a port of `hub` as well as `usb`.
 */
function formIn(spec: ResourceSpec | undefined, name: string): Form | undefined {
  const { source } = spec ?? {}, guess = formOf(name);
  if (source === undefined) return undefined;
  if (name === BUNDLE) return { source, keys: {} };
  if (source.kind === "pci" && PCI_ADDRESS.test(name)) return { source, keys: { address: name } };
  if (source.kind === "hub" && guess?.keys.port) {
    return { source, keys: { port: name, family: HUB } };
  }
  const isOtherKind = guess?.keys.path ?? guess?.keys.serial;
  return source.kind === "sysfs" && !isOtherKind ? { source, keys: {} } : undefined;
}

/** The source that would have given hardware this name, and the key that the name is. */
function formOf(name: string): Form | undefined {
  const permissions = "rw", count = 1;
  const usb = (key: "serial" | "port", value: string): Form => {
    const selectors = [{ [key]: [escapeGlob(value)] }];
    const source = { kind: "usb" as const, selectors, containerPaths: {}, permissions, count };
    return { source, keys: { [key]: value } };
  };
  if (name.startsWith("/")) {
    return { source: { kind: "path", paths: [], count }, keys: { path: name } };
  }
  if (name.startsWith(BY_SERIAL)) return usb("serial", name.slice(BY_SERIAL.length));
  if (/-usbv[23]-[\d.]+$/.test(name)) return usb("port", name);
  const keys = { address: name };
  if (UUID.test(name)) return { source: { kind: "mdev", selectors: [], permissions }, keys };
  if (!PCI_ADDRESS.test(name)) return undefined;
  const source = {
    selectors: [{ address: [name] }],
    identity: "address",
    allowNoIommu: true,
    permissions,
  } as const;
  return { source: { kind: "vfio", ...source }, keys };
}

/**
 * A path from the records of release 0.1.0. It recorded a link's path, which ends in the role of
 * its device file, such as "tty". Some of its roles also held a sound card's number, which is
 * dropped.
 */
function fromVersion1(path: string, offered: Hardware | undefined): GrantedPath {
  const link = /\/links\/[\w-]+\.([\w-]+)$/.exec(path)?.[1];
  const role = link?.replace(/-(a?d?m?midi|a?dsp|audio|mixer)\d*(\d)$/, "-$1$2");
  const required = offered?.paths.find((present) => present.role === role)?.required;
  return { path, containerPath: path, role, link: link === role ? undefined : link, required };
}
