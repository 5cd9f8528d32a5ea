// Writes one config for a cluster from the scans of its nodes, for `kubectl nodeplug scan`. Only
// the nodes that were scanned are taken into account. It is a pure function of those scans, and
// loads nothing of Linux or of the host, so it runs wherever kubectl does.

import { counted } from "../core/counting.ts";
import { loadConfig } from "../config/load.ts";
import { InputError, messageOf } from "../core/errors.ts";
import { byNumber, groupBy } from "../core/values.ts";
import { whereToOpen } from "./advice.ts";
import type { Keys } from "./entry.ts";
import { MAX_NAMED, onNodesOf, whoHasWhat } from "./fleet_nodes.ts";
import { type Member, offeredPools, type Scanned } from "./fleet_pools.ts";
import type { Report } from "./fleet_report.ts";
import { variantsOf } from "./fleet_variants.ts";
import {
  DOMAIN,
  flow,
  NO_RESOURCES,
  pairs,
  scalar,
  whyCommentedOut,
  WIDTH,
  wrap,
} from "./render.ts";

export { readReport } from "./fleet_report.ts";

type Pool = readonly [Member, ...Member[]];

/** A resource that is commented out shows this many of its variants. */
const MAX_COMMENTED_VARIANTS = 2;
/**
 * All resources that are commented out take at most this many lines, so that the rest of the file
 * can be found.
 */
const MAX_COMMENTED_LINES = 1000;

/**
 * The text of one config with which each node offers just the hardware that its own scan offers.
 * Like that of `scan`, it has no final line break.
 *
 * @param scans Each node's name, and its scan as `readReport` returns it.
 * @throws {InputError} If no config for them is within the limits on a config's size.
 */
export function fleetConfig(scans: readonly { node: string; report: Report }[]): string {
  const nodes = scans.map(({ node: name, report }): Scanned => ({ name, ...report }))
    .sort((a, b) => byNumber(a.name, b.name));
  const names = nodes.map(({ name }) => name);
  const offered = sorted(offeredPools(nodes)).flatMap((pool) => offeredResource(pool, nodes));
  const members = nodes.flatMap((node) =>
    node.entries.filter(({ name, status }) => name && status !== "offered")
      .map((entry) => ({ ...entry, node }) as Member)
  );
  const commented = sorted(groupBy(members, ({ status, name }) => `${status} ${name}`))
    .map((pool) => commentedResource(pool, names));

  // Comments count towards a config's limits, so those give way when the resources need the room.
  let problem;
  for (const room of [MAX_COMMENTED_LINES, MAX_COMMENTED_LINES / 10, 0]) {
    const text = [
      `# The devices of ${counted(names.length, "node")}, as one nodeplug config. ` +
      "Rename or delete whatever you like, and give it",
      "# to the chart with --set-file config=config.yaml. A node's own scan lists the rest of its hardware.",
      `domain: ${DOMAIN}`,
      offered.length > 0 ? "resources:" : NO_RESOURCES,
      ...offered,
      ...within(room, commented),
    ].join("\n");
    try {
      loadConfig({ file: { name: "", text: `${text}\n` }, env: {}, anyNode: true });
      return text;
    } catch (error) {
      problem = messageOf(error).replace(/\n.*/s, "");
    }
  }
  throw new InputError(
    `Cannot write one config for these nodes. ${problem}. Scan fewer, and install a release for each pool`,
  );
}

function sorted(pools: ReadonlyMap<string, Pool>): Pool[] {
  return [...pools].sort(([a], [b]) => a < b ? -1 : 1).map(([, pool]) => pool);
}

function offeredResource(pool: Pool, nodes: readonly Scanned[]): string[] {
  const [first] = pool, names = nodes.map(({ name }) => name);
  const variants = variantsOf(pool, nodes)
    .map((variant) => ({ ...variant.config, onNodes: onNodesOf(variant, names) }));
  const hardware = pool.flatMap(({ hardware }) => hardware);
  const advice = variants.length === 1 ? whereToOpen({ ...first, hardware }) : [];
  return [
    "",
    ...comment(`${first.about}: ${whoHasWhat(pool, nodes.length)}`),
    ...advice.map((line) => `  # ${line}`),
    ...resource(first.name, variants).map((line) => `  ${line}`),
  ];
}

/**
 * A resource that is commented out. Each variant has an `onNodes` with the nodes that it was
 * written for, so it is as safe to uncomment as in their own scans.
 */
function commentedResource(pool: Pool, names: readonly string[]): string[] {
  const [first] = pool;
  const shown = [...groupBy(pool, ({ config }) => JSON.stringify(config)).values()]
    .sort((a, b) => b.length - a.length).slice(0, MAX_COMMENTED_VARIANTS)
    .map((same) => same.length === names.length ? same : same.slice(0, MAX_NAMED) as Member[]);
  const variants = shown.map((same) => {
    const { config } = same[0] as Member;
    const nodes = same.length === names.length ? [] : same.map(({ node }) => node.name);
    return { ...config, onNodes: onNodesOf({ config, nodes }, names) };
  });
  const rest = pool.length - shown.flat().length;
  return [
    "",
    ...comment(`${first.about}: ${whoHasWhat(pool, names.length)}`),
    ...comment(whyCommentedOut(first)),
    ...rest > 0 ? comment(`For the other ${rest} of these nodes, see each one's own scan`) : [],
    ...resource(first.name, variants).map((line) => `  # ${line}`),
  ];
}

/** As many of the resources as fit in some lines, and a count of the others. */
function within(room: number, resources: readonly string[][]): string[] {
  const kept = resources.filter(({ length }) => (room -= length) >= 0);
  const more = resources.length - kept.length;
  const note = `# The nodes' own scans have ${more} more resources that are commented out.`;
  return [...kept.flat(), ...more > 0 ? ["", note] : []];
}

function comment(text: string): string[] {
  return wrap(text, "  # ", "  # ");
}

function resource(name: string, variants: readonly Keys[]): string[] {
  const isList = variants.length > 1;
  const lines = variants.flatMap((keys) =>
    linesOf(keys).map((line, i) => isList ? `${i === 0 ? "-" : " "} ${line}` : line)
  );
  return [`${scalar(name)}:`, ...lines.map((line) => `  ${line}`)];
}

/** Several selectors that are too long for one line get a line each. */
function linesOf(keys: Keys): string[] {
  return Object.entries(keys).flatMap(([key, value]) => {
    const lines = pairs({ [key]: value }).flatMap(folded);
    if (lines.length < 2 || !Array.isArray(value) || typeof value[0] !== "object") return lines;
    const items = value.flatMap((item) => folded(`- ${flow(item)}`));
    return [`${key}:`, ...items.map((line) => `  ${line}`)];
  });
}

/** A line with a long list, broken after commas that are not within quotes. */
function folded(line: string): string[] {
  const lines: string[] = [];
  for (const [piece] of line.matchAll(/(?:"(?:\\.|[^"\\])*"|[^",])+,?/g)) {
    const last = lines.at(-1);
    if (last && last.length + piece.length <= WIDTH - 6) lines[lines.length - 1] += piece;
    else lines.push(last ? ` ${piece}` : piece);
  }
  return lines;
}
