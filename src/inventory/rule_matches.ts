// smarter-device-manager's config names no resources. It has patterns, and each path below /dev
// that one of them matches is a resource of its own. This file follows which paths match, and which
// name each has. `rule_resources.ts` decides which of those are served.

import { quote } from "../core/errors.ts";
import { resourceNameProblem } from "../core/names.ts";
import type { Host } from "../host/host.ts";
import { Walk } from "../host/walk.ts";
import type { Rules, Unserved } from "../model/rules.ts";
import type { ResourceSpec } from "../model/spec.ts";

/** How many reasons of one kind are given. */
const MAX_REASONS = 20;

/** A path, and the index of the last rule that matches it. */
interface MatchedPath {
  readonly path: string;
  readonly rule: number;
}

/**
 * What one set of rules matches on the host now, by the name of the resource that it would be. When
 * `onStale` is called, its owner calls `refresh`, asks `specOf` for each name in `changed`, and
 * then clears that set. It watches the host until it is closed.
 */
export class RuleMatches {
  /** The names whose paths have changed, for the owner to take. */
  readonly changed = new Set<string>();
  readonly rules: Rules;
  readonly #walk: Walk;
  /**
   * The paths that have each name. The one that gets it is last: a later rule wins, then a lower
   * path.
   */
  readonly #byName = new Map<string, readonly MatchedPath[]>();
  /** The names that the kubelet would refuse, or that several paths have. */
  readonly #troubled = new Set<string>();
  /** How many paths each rule matches. */
  readonly #hits: number[];

  constructor(host: Host, rules: Rules, onStale: () => void) {
    this.rules = rules;
    this.#hits = rules.list.map(() => 0);
    const prefixes = [...new Set(rules.list.map(({ prefix }) => prefix))];
    this.#walk = new Walk(host, {
      matches: (path) => rules.matching(path).length > 0,
      mayMatchBelow: (below) => prefixes.some((p) => p.startsWith(below) || below.startsWith(p)),
      asksFor: (name) => rules.list.some(({ pattern }) => pattern.includes(name)),
      onMatch: (path, present) => {
        this.#note(path, present);
        onStale();
      },
      onStale,
    });
  }

  /** Searches what has appeared. Returns whether anything may have changed. */
  refresh(): boolean {
    return this.#walk.refresh() || this.changed.size > 0;
  }

  /**
   * The resource of this name, if a path that is there has the name and the kubelet would take it.
   */
  specOf(name: string): ResourceSpec | undefined {
    const path = this.#byName.get(name)?.at(-1)?.path;
    return path === undefined || resourceNameProblem(name) ? undefined : this.specFor(path);
  }

  /** The resource that the rules would make of a path below /dev, whether or not it is there. */
  specFor(path: string): ResourceSpec | undefined {
    const { rules } = this, rule = rules.list[rules.matching(path).at(-1) ?? -1];
    return rule && {
      name: rules.nameOf(path),
      policy: rules.policy,
      source: { kind: "entry", path: `/dev/${path}`, count: rule.count },
    };
  }

  /** The rules that match nothing, the matches that get no resource, and what was not searched. */
  unserved(): Unserved[] {
    const idle = this.rules.list.filter((_, i) => this.#hits[i] === 0).map(({ pattern }) => ({
      name: `The pattern ${quote(pattern)}`,
      reason: /^\^?\/dev\//.test(pattern)
        ? "it is tried on paths below /dev, so leave out /dev/"
        : "nothing under /dev matches it yet",
    }));
    const skipped = this.#walk.skipped().map(([name, reason]) => ({ name, reason }));
    return [...idle, ...firstOf(this.#losers()), ...firstOf(skipped)];
  }

  close(): void {
    this.#walk.close();
  }

  #note(path: string, present: boolean): void {
    const name = this.rules.nameOf(path), matching = this.rules.matching(path);
    for (const i of matching) this.#hits[i] = (this.#hits[i] ?? 0) + (present ? 1 : -1);
    const all = (this.#byName.get(name) ?? []).filter((other) => other.path !== path);
    if (present) all.push({ path, rule: matching.at(-1) ?? 0 });
    all.sort((a, b) => a.rule - b.rule || (a.path < b.path ? 1 : -1));
    if (all.length > 0) this.#byName.set(name, all.slice());
    else this.#byName.delete(name);
    if (all.length > (resourceNameProblem(name) ? 0 : 1)) this.#troubled.add(name);
    else this.#troubled.delete(name);
    this.changed.add(name);
  }

  *#losers(): Generator<Unserved> {
    for (const name of this.#troubled) {
      const all = this.#byName.get(name) ?? [], problem = resourceNameProblem(name);
      const reason = problem
        ? `the kubelet would refuse ${name}: ${problem}. Match another path to the device`
        : `its name, ${name}, goes to /dev/${all.at(-1)?.path}. Match only one of them`;
      for (const { path } of problem ? all : all.slice(0, -1)) {
        yield { name: `/dev/${path}`, reason };
      }
    }
  }
}

/** Stops at the limit, so that a hot-plug costs the same however many there are. */
function firstOf(all: Iterable<Unserved>): Unserved[] {
  const first: Unserved[] = [];
  for (const one of all) {
    if (first.length === MAX_REASONS) {
      return [...first, { name: one.name, reason: `${one.reason} (more such are not listed)` }];
    }
    first.push(one);
  }
  return first;
}
