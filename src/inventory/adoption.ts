import { attempt } from "../core/errors.ts";
import { deviceId } from "../core/ids.ts";
import { PCI_ADDRESS } from "../host/pci.ts";
import { UUID } from "../host/mdev.ts";
import { BUNDLE } from "../kinds/bundle.ts";
import { BY_SERIAL } from "../kinds/usb.ts";
import type { GrantedPath, LedgerEntry } from "../model/grant.ts";
import type { Hardware, Keys } from "../model/hardware.ts";
import type { Policy, ResourceSpec, Source } from "../model/spec.ts";
import { genericId, shareOf } from "./ids.ts";
import type { Version1 } from "./ledger_files.ts";
import { ownNodes } from "./overlaps.ts";

// An ID that the ledger lacks was granted by release 0.1.0 or by another plugin. What it stands for
// is taken from the resource that offers it, or failing that from the ID's own form.

const OURS: Policy = {
  format: "nodeplug",
  ids: "name",
  guarded: true,
  startCheck: true,
  ownVariable: true,
};
const FOREIGN: Policy = { ...OURS, format: "unknown", guarded: false, startCheck: false };

/** What is known about an ID that the ledger lacks. */
export interface Clues {
  readonly resource: string;
  readonly id: string;
  /** The resource of that name in the config, and the hardware that it offers under the ID. */
  readonly spec: ResourceSpec | undefined;
  readonly offered: Hardware | undefined;
  readonly version1: Version1 | undefined;
  /** The exclusive hardware in nodeplug's format, among which a hashed ID is looked for. */
  readonly candidates: () => readonly Hardware[];
  /** The resource in nodeplug's format that has hardware of this name, if one does. */
  readonly namesake: (name: string) => ResourceSpec | undefined;
}

/** The start of an entry for hardware that is at hand. */
export function entryFor(
  spec: ResourceSpec,
  hardware: Hardware,
): Omit<LedgerEntry, "boot" | "responses"> {
  const { name, count, continues, keys, paths } = hardware;
  const nodes = ownNodes(paths).map(({ path, entry: { stamp } }) => ({ path, stamp }));
  return { spec, name, count, continues, keys: keys ? [keys] : [], nodes };
}

/** Whether only nodeplug's own format could have made this ID. */
export function looksOurs(id: string): boolean {
  return /~[\da-f]{16}(#\d+)?$/.test(id) || nameIn(id) === BUNDLE;
}

/** An entry for the ID, or undefined if nothing tells what it stands for. */
export function adopt(clues: Clues): Omit<LedgerEntry, "boot"> | undefined {
  const { id, spec, offered, version1 } = clues;
  const entry = spec && offered ? entryFor(spec, offered) : guess(clues);
  if (entry === undefined) return undefined;
  const { name } = entry;
  // Version 1 has records for a path only if it went through CDI, and then none for its ID.
  const recorded = version1 && (Object.hasOwn(version1.paths, id) ? version1.paths[id] : []);
  const viaCdi = recorded ? recorded.length === 0 : entry.spec.cdi === "only";
  const together = version1?.sets.filter((set) => set.includes(name)).slice(-entry.count) ?? [];
  const response = {
    cdi: viaCdi ? "only" as const : undefined,
    tag: name,
    sets: viaCdi ? [[name], ...together] : [],
    paths: (recorded ?? []).map((path) => fromVersion1(path, offered)),
  };
  return { ...entry, responses: [response], damaged: version1?.damaged };
}

function guess(clues: Clues): ReturnType<typeof entryFor> | undefined {
  const { resource, id, spec, version1 } = clues, hashed = /^[\da-f]{40}$/.test(id);
  const name = hashed || id.includes("~") ? unhash(id, clues.candidates()) : nameIn(id);
  const form = name === BUNDLE && spec ? { source: spec.source, keys: {} } : formOf(name ?? "");
  if (name === undefined || form === undefined) return undefined;
  // A resource in the same domain that has this very hardware is taken for the old one, renamed.
  const namesake = spec || hashed ? undefined : clues.namesake(name);
  const renamed = namesake?.name.startsWith(resource.replace(/[^/]*$/, "")) ? namesake : undefined;
  const ours = !hashed && (spec?.policy.guarded ?? (version1 ?? renamed) !== undefined);
  const model = ours ? spec ?? renamed : undefined;
  const policy = ours ? OURS : { ...FOREIGN, ids: hashed ? "sha1" as const : "name" as const };
  // Nothing tells whether another plugin shares its devices, so they keep only exclusive ones back.
  const least = !ours ? 2 : model && "count" in model.source ? model.source.count : 1;
  return {
    spec: model?.source.kind === form.source.kind
      ? spec ?? { ...model, name: resource }
      : { name: resource, policy, source: form.source },
    name,
    count: Math.max(least, shareOf(id) + 1),
    keys: [form.keys],
    nodes: [],
  };
}

function nameIn(id: string): string | undefined {
  return attempt(() => decodeURIComponent(id.replace(/#\d+$/, "")));
}

function unhash(id: string, candidates: readonly Hardware[]): string | undefined {
  const names = candidates.flatMap((
    { name, paths },
  ) => [name, ...paths.flatMap((p) => [p.path, p.target])]);
  const spell = id.includes("~") ? deviceId : genericId;
  return [...new Set(names)].find((name) => spell(name, shareOf(id)) === id);
}

/** The source that would have given hardware this name, and the key that the name is. */
function formOf(name: string): { source: Source; keys: Keys } | undefined {
  const permissions = "rw", count = 1;
  const usb = (keys: { serial: string } | { port: string }) => (
    {
      source: { kind: "usb" as const, selectors: [keys], containerPaths: {}, permissions, count },
      keys,
    }
  );
  if (name.startsWith("/")) {
    return { source: { kind: "path", paths: [], count }, keys: { path: name } };
  }
  if (name.startsWith(BY_SERIAL)) return usb({ serial: name.slice(BY_SERIAL.length) });
  if (/-usbv[23]-[\d.]+$/.test(name)) return usb({ port: name });
  const keys = { address: name };
  if (UUID.test(name)) return { source: { kind: "mdev", types: [], permissions }, keys };
  if (!PCI_ADDRESS.test(name)) return undefined;
  const source = {
    selectors: [keys],
    identity: "address",
    allowNoIommu: true,
    permissions,
  } as const;
  return { source: { kind: "vfio", ...source }, keys };
}

/** Version 1 recorded a link's path, which ends in its role. Some roles held a sound card's number. */
function fromVersion1(path: string, offered: Hardware | undefined): GrantedPath {
  const link = /\/links\/[\w-]+\.([\w-]+)$/.exec(path)?.[1];
  const role = link?.replace(/-(a?d?m?midi|a?dsp|audio|mixer)\d*(\d)$/, "-$1$2");
  const required = offered?.paths.find((present) => present.role === role)?.required;
  return { path, containerPath: path, role, link: link === role ? undefined : link, required };
}
