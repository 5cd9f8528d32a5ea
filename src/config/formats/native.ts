// Reads nodeplug's own format: the names of its resources, their variants, and which of those is
// for this node. A resource may be written as a list of variants, each for the nodes that its
// `onNodes` names. Every node checks every variant, so a mistake shows wherever the config is
// tried.

import * as v from "valibot";
import { quote } from "../../core/errors.ts";
import { resourceNameProblem } from "../../core/names.ts";
import type { ResourceSpec, Source } from "../../model/spec.ts";
import type { Config, Surroundings } from "../config.ts";
import { type Document, isMapping, type Mapping, type Place, type Value } from "../document.ts";
import { NodeSet } from "../node_set.ts";
import { shown } from "../problems.ts";
import { nodesBefore, type Variant, variantFor } from "../variants.ts";
import { checkKeys, checkValues, type KindName } from "./native_checks.ts";
import {
  domain as domainSchema,
  driver as driverSchema,
  EXCLUSIONS,
  fileSchema,
  resourceSchema,
} from "./native_schema.ts";
import { toSource, toSpec } from "./native_spec.ts";
import { warnOfSlips } from "./native_warnings.ts";

/**
 * The DRA driver's name. It does not follow the domain, so that an example of a claim works as it
 * is under any config.
 */
const DEFAULT_DRIVER = "nodeplug.local";
/** The most that an attribute of a ResourceSlice's device can hold. */
const MAX_DRA_NAME = 64;

/** Reads nodeplug's own format. What is wrong with it goes to the document's problems. */
export function readNative(document: Document, root: Value, around: Surroundings): Config {
  document.refuseTags();
  const message = "expected a mapping from names to resources; write {} for none";
  document.check(fileSchema(v.custom(isMapping, message)), root);
  const resources: ResourceSpec[] = [], skipped = [], all: Variant[][] = [];
  if (!isMapping(root) || !isMapping(root.resources)) return { resources };
  const written = v.safeParse(domainSchema, root.domain);
  const domain = around.domain ?? (written.success ? written.output : undefined);
  const named = v.safeParse(driverSchema, root.driver);
  const driver = named.success ? named.output : DEFAULT_DRIVER;
  const entries = root.resources;
  const names = new Set<string>();

  // A program's resources come first, so that one which a file adds cannot take their devices.
  for (
    const key of new Set([...around.program?.resources.keys() ?? [], ...document.keysOf(entries)])
  ) {
    const name = key.includes("/") ? key : `${domain ?? "example.com"}/${key}`;
    const refuse = (message: string) => document.refuse([entries, key, "key"], message);
    const problem = resourceNameProblem(name);
    if (problem) refuse(`Cannot name a resource ${shown(key)}: ${problem}`);
    else if (name !== key && domain === undefined && root.domain === undefined) {
      refuse(`${quote(key)} has no domain; add "domain: example.com" at the top, or --domain`);
    } else if (names.has(name)) refuse(`The resource ${name} is given twice`);
    names.add(name);

    const variants = readVariants(document, entries, { key, name, driver, around });
    if (variants[0] === undefined) continue;
    if (variants[0].spec.dra && name.length > MAX_DRA_NAME) {
      refuse(`With dra, a resource's full name can have at most ${MAX_DRA_NAME} characters`);
    }
    if (around.anyNode) all.push(variants);
    const chosen = around.anyNode ? variants[0] : variantFor(variants, around.env.NODE_NAME);
    if (typeof chosen === "string") skipped.push({ name, reason: chosen });
    else resources.push(chosen.spec);
  }
  return { resources, skipped, hasCdi: around.onCriO, ...around.anyNode && { variants: all } };
}

/** What all the variants of one resource are read against. */
interface Context {
  /** Its key under `resources`, and its full name. */
  readonly key: string;
  readonly name: string;
  readonly driver: string;
  readonly around: Surroundings;
}

/**
 * Reads every variant of a resource, whichever node it is for. Those that are broken are left out.
 */
function readVariants(document: Document, entries: Mapping, context: Context): Variant[] {
  const { key, name, around } = context, written = entries[key];
  if (!Array.isArray(written)) return judged([readVariant(document, [entries, key], context)]);
  if (written.length === 0) document.refuse([entries, key], `${key}: the list is empty`);
  return judged(written.map((_, i) => readVariant(document, [written, i], context)));

  function judged(read: readonly (Placed | undefined)[]): Variant[] {
    const variants = read.filter((variant) => variant !== undefined);
    for (const [i, { spec, nodes, place, typed }] of variants.entries()) {
      const at = (key: string): Place => key in typed ? [typed, key, "key"] : place;
      if (spec.dra !== variants[0]?.spec.dra) {
        const why = "since the cluster has one DeviceClass for the name or none";
        document.refuse(at("dra"), `The variants of ${name} must agree on dra, ${why}`);
      }
      // Comparing every pair takes long for a long list, so the daemon leaves it to validate.
      if (!around.anyNode || !nodes.isWithin(nodesBefore(variants, i))) continue;
      const why = nodes.isWithin([])
        ? 'onNodes: it fits no node, as "!" leaves out all that it names, whatever the order'
        : `This variant of ${name} is never used, as those before it fit all its nodes; ` +
          "write the narrower variant first";
      document.warn(at("onNodes"), why);
    }
    return variants.map(({ spec, nodes }) => ({ spec, nodes }));
  }
}

/** A variant with where it is in the text. */
interface Placed extends Variant {
  readonly place: Place;
  readonly typed: Mapping;
}

function readVariant(
  document: Document,
  [parent, at]: readonly [Mapping, string] | readonly [Value[], number],
  { key, name, driver, around }: Context,
): Placed | undefined {
  const { hooks, hasDevices = false } = around.program?.resources.get(key) ?? {};
  const typed: unknown = Reflect.get(parent, at), place: Place = [parent, at, "key"];
  const resource = document.check(resourceSchema, typed, [parent, at]);
  if (!isMapping(typed)) return undefined;
  const kind = checkKeys(document, typed, { place, hasDevices });
  const exclude = kind && readExclude(document, typed, kind);
  if (resource === undefined || kind === undefined) return undefined;
  checkValues(document, typed, { kind, resource });
  const source = kind === "devices"
    ? { kind, list: key }
    : { ...toSource(kind, resource), exclude } as Source;
  warnOfSlips(document, typed, { name, source });
  const spec = toSpec(resource, { name, source, driver, hooks }, around);
  return { spec, nodes: new NodeSet(resource.onNodes), place, typed };
}

/** `exclude` is written in the terms of the resource's kind. */
function readExclude(document: Document, typed: Mapping, kind: KindName): unknown {
  const { exclude } = typed, isEmpty = Array.isArray(exclude) && exclude.length === 0;
  if (exclude === undefined || isEmpty || kind === "bundle" || kind === "devices") return undefined;
  return document.check(EXCLUSIONS[kind], exclude, [typed, "exclude"]);
}
