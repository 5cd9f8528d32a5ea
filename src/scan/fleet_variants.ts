// Works out how one resource is written for a cluster. A member is what one node's scan has under
// that resource's name. Each node gets the most general config that selects, on that node, just its
// own member's hardware. Nodes that get the same config share a variant.
//
// Since no resource reaches past what a node's scan gave it, nothing that a scan comments out is
// offered, and resources overlap no more than they did in each scan.

import { groupBy } from "../core/values.ts";
import { type Keys, oneOrMore, type Part, type Value } from "./entry.ts";
import { distinct, type Kind, type Member, type Scanned, takeApart } from "./fleet_pools.ts";
import { maySelect, namesPlace, surelySelects } from "./fleet_reach.ts";

/** A config, and the nodes that are to use it. */
export interface Variant {
  readonly config: Keys;
  /** With `isDefault` these are the nodes to leave out, and it is for all others. */
  readonly nodes: readonly string[];
  readonly isDefault?: true;
}

/** A config that several nodes might share. */
interface Candidate {
  readonly config: Keys;
  /** Whether it selects nothing on a node but what that node has under this name. */
  suits(node: Scanned, member?: Member): boolean;
}

/** The variants of a resource, in the order in which they are to be written. */
export function variantsOf(members: readonly Member[], nodes: readonly Scanned[]): Variant[] {
  const movable = members.filter(isBySerial), hardware = members.flatMap((m) => m.hardware);
  const groups = [...groupBy(members, likeness).values()].sort((a, b) => b.length - a.length)
    .map((alike) => ({ alike, candidates: candidatesFor(alike, movable, hardware) }));
  const chosen = new Map<Scanned, Keys | undefined>();
  for (const { alike, candidates } of groups) {
    for (const member of alike) {
      const suited = candidates.find((candidate) => candidate.suits(member.node, member));
      chosen.set(member.node, suited?.config ?? tidied(member.config));
    }
  }

  // The commonest config is also for the nodes that lack the hardware now, and for new nodes. One
  // that names a port or an address is not, unless the whole cluster is built alike.
  const { alike, candidates = [] } =
    groups.find(({ alike }) => !isPlaced(alike[0]) || alike.length === nodes.length) ?? {};
  const usual = candidates.find(({ config }) => alike?.some((m) => chosen.get(m.node) === config));
  const holders = new Set(chosen.keys());
  for (const node of nodes.filter((node) => !holders.has(node))) {
    const open = usual ? candidates.slice(candidates.indexOf(usual)) : [];
    chosen.set(node, open.find((candidate) => candidate.suits(node))?.config);
  }

  // A long list of serials is one object, which is turned into text only once.
  const byObject = groupBy(nodes, (node) => chosen.get(node));
  const byText = groupBy(byObject, ([config]) => JSON.stringify(config));
  const namesOf = (some: readonly Scanned[]): string[] => some.map(({ name }) => name);
  const usersOf = (text: string): Scanned[] => byText.get(text)?.flatMap(([, some]) => some) ?? [];
  const usualText = JSON.stringify(usual?.config), unserved = byObject.get(undefined) ?? [];
  const special = [...byText].flatMap(([text, [[config]]]) =>
    config && text !== usualText ? { config, nodes: namesOf(usersOf(text)) } : []
  );
  if (usual === undefined) return special;
  // The last variant either names its nodes, or names with "!" those that it is not for. The
  // shorter list is written, except that a stick which goes by its serial must stay free to move to
  // any node.
  const users = usersOf(usualText).filter((node) => holders.has(node));
  const last: Variant = movable.length > 0 || unserved.length < users.length
    ? { config: usual.config, nodes: namesOf(unserved), isDefault: true }
    : { config: usual.config, nodes: namesOf(users) };
  return [...special, last];
}

function isBySerial({ config: { usb } }: Member): boolean {
  return (usb as Keys | undefined)?.serial !== undefined;
}

function isPlaced({ config }: Member): boolean {
  return takeApart(config).selectors.some(namesPlace);
}

/** Members with the same likeness differ only in selectors that can be added up. */
function likeness(member: Member): string {
  const { kind, selectors, others } = takeApart(member.config);
  return JSON.stringify([kind, others, kind === "bundle" || isPlaced(member) ? selectors : []]);
}

/**
 * The configs for some like members, the most general first.
 *
 * @param movable The sticks that go by their serial, on any node. Each config takes them all in.
 */
function candidatesFor(
  alike: readonly [Member, ...Member[]],
  movable: readonly Member[],
  hardware: readonly Part[],
): Candidate[] {
  const { kind, others } = takeApart(alike[0].config);
  const selectorsOf = (some: readonly Member[]): Value[] =>
    distinct(some.flatMap(({ config }) => takeApart(config).selectors));
  const general = selectorsOf(alike.filter((member) => !isBySerial(member)));
  const make = (selectors: Value[]): Candidate => candidate(kind, { selectors, others, hardware });
  if (kind !== "usb") return [make(general)];
  const tests = general.map((selector) => surelySelects(selector as Keys));
  const rest = movable.filter((entry) =>
    !entry.hardware.every((part) => tests.some((selects) => selects({ entry, part })))
  );
  const widest = make([...general, ...merged(selectorsOf(rest))]);
  if (general.length === 0 || movable.length === 0) return [widest];
  // On a node where the model's name would also select a console, a list of serials may still be
  // safe. Such a list needs neither `exclude` nor `identity`, which are there to tell a pool's
  // sticks apart.
  const serials = candidate(kind, {
    selectors: merged(selectorsOf(movable)),
    others: { ...others, exclude: undefined, identity: undefined },
    hardware,
  });
  const suits: Candidate["suits"] = (node, member) =>
    (member === undefined || isBySerial(member)) && serials.suits(node, member);
  return [widest, { config: serials.config, suits }];
}

function candidate(
  kind: Kind,
  { selectors, others, hardware }: { selectors: Value[]; others: Keys; hardware: readonly Part[] },
): Candidate {
  const tests = selectors.map((selector) => (
    { text: JSON.stringify(selector), selects: maySelect(kind, selector, hardware) }
  ));
  const placeOf = ({ bus, address, nodes }: Part): string =>
    address === undefined ? nodes.join() : `${bus} ${address}`;
  return {
    config: tidied({ [kind]: selectors, ...others }),
    suits({ entries }, member) {
      // The node's scan has seen to it that its own selectors select nothing else.
      const own = member ? takeApart(member.config).selectors.map((s) => JSON.stringify(s)) : [];
      const places = new Set(member?.hardware.map(placeOf));
      return tests.every(({ text, selects }) =>
        own.includes(text) ||
        entries.every((entry) =>
          entry.hardware.every((part) => !selects({ entry, part }) || places.has(placeOf(part)))
        )
      );
    },
  };
}

/** A config with its selectors written as briefly as they can be. */
function tidied(config: Keys): Keys {
  const { kind, selectors, others } = takeApart(config), few = merged(selectors);
  return { [kind]: few.length === 1 ? few[0] : few, ...others };
}

/** Selectors that differ only in their serial or their PCI model become one, with a list. */
function merged(selectors: readonly Value[]): Value[] {
  const keyOf = (selector: Value): string | undefined =>
    ["serial", "device"].find((key) => Object.hasOwn(selector as Keys, key));
  const without = (selector: Value, key = keyOf(selector)): string =>
    JSON.stringify(key ? { ...selector as Keys, [key]: null } : selector);
  return [...groupBy(selectors, (selector) => without(selector)).values()].map((same) => {
    const [first] = same, key = keyOf(first);
    if (key === undefined) return first;
    const values = same.flatMap((selector) => (selector as Keys)[key] as string | string[]);
    return { ...first as Keys, [key]: oneOrMore(values.sort()) };
  });
}
