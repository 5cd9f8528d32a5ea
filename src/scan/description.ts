// Names an entry's hardware in the comments of a scan's config. A server can have thousands of
// device files and PCI functions, so long lists are given by their ends. `--json` has them in full.

import { byNumber, groupBy } from "../core/values.ts";
import { type Entry, modelName, type Part } from "./entry.ts";

/** With more device files than this, like ones are given by the first and the last. */
const MAX_NODES = { resource: 64, list: 24 };
/** With more devices of one model than this, only the first and the last address are given. */
const MAX_ADDRESSES = 12;
/** With more models than this, as in a server's chipset, only their IDs are given. */
const MAX_MODELS = 12;

/** Names an entry's hardware in a few lines, however much of it there is. */
export function describe({ hardware, name, shared = [] }: Entry): string {
  const models = [...groupBy(hardware, ({ id, label }) => `${id} ${label}`).values()];
  const isBrief = name === undefined && models.length > MAX_MODELS;
  const devices = models.map((parts) => isBrief ? briefly(parts) : inFull(parts)).filter((s) => s);
  const nodes = [...new Set(hardware.flatMap(({ nodes }) => nodes))].sort(byNumber);
  const shown = shortened(nodes, MAX_NODES[name ? "resource" : "list"]);
  const own = [devices.join(isBrief ? ", " : "; "), shown.join(", ")].filter((s) => s);
  return own.join(", now ") + (shared.length > 0 ? `, with ${shared.join(", ")}` : "");
}

function briefly(parts: readonly Part[]): string {
  const [{ id, address }] = parts as [Part];
  return `${id ?? address ?? ""}${parts.length > 1 ? ` (${parts.length})` : ""}`;
}

function inFull(parts: readonly Part[]): string {
  const [{ id, label }] = parts as [Part];
  // Whoever wants to split a pool needs the serials.
  const hasSerials = parts.length > 1 && parts.length <= MAX_ADDRESSES;
  const addresses = parts.flatMap(({ address, serial }) =>
    hasSerials && serial ? `${address} (serial ${serial})` : address ?? []
  ).sort(byAddress);
  const places = addresses.length > MAX_ADDRESSES
    ? `${addresses.length} places from ${addresses[0]} to ${addresses.at(-1)}`
    : addresses.join(", ");
  return [modelName(label, id), places].filter((text) => text).join(" at ");
}

function byAddress(a: string, b: string): number {
  // A PCI address is in hex, and has a fixed width.
  return a.includes("-") ? byNumber(a, b) : a < b ? -1 : 1;
}

function shortened(paths: readonly string[], most: number): readonly string[] {
  if (paths.length <= most) return paths;
  const family = (path: string): string => path.replace(/\d+|(?<=^\/dev\/sd)[a-z]+/g, "#");
  return [...groupBy(paths, family).values()].flatMap((same) => {
    const runs = runsOf(same);
    return runs.length > most
      ? `${same.length} device files from ${same[0]} to ${same.at(-1)}`
      : runs;
  });
}

/** Sorted paths, with each run of four or more that count up given as "/dev/tty0 to /dev/tty63". */
function runsOf(paths: readonly string[]): string[] {
  const runs: string[][] = [], open = new Map<string, string[]>();
  for (const path of paths) {
    const run = open.get(path) ?? [];
    if (run.push(path) === 1) runs.push(run);
    const next = (digits: string): string => String(+digits + 1).padStart(digits.length, "0");
    open.set(path.replace(/\d+(?=\D*$)/, next), run);
  }
  return runs.flatMap((run) => run.length < 4 ? run : `${run[0]} to ${run.at(-1)}`);
}
