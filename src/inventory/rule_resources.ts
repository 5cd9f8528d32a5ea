// Turns the paths that a config's rules match into resources. A resource outlasts its path for a
// while, so that the kubelet still knows it when an unplugged device comes back.

import type { Clock } from "../core/clock.ts";
import { MAX_RESOURCES } from "../core/protocol.ts";
import { equal } from "../core/values.ts";
import { LINGER_MS } from "../decide/lingering.ts";
import type { Host } from "../host/host.ts";
import type { Rules, Unserved } from "../model/rules.ts";
import type { ResourceSpec } from "../model/spec.ts";
import { RuleMatches } from "./rule_matches.ts";

/**
 * How many resources may outlast their paths at once. Each keeps a socket, and some paths are new
 * at every replug.
 */
const MAX_LINGERING = 50;

interface RuleResourcesOptions {
  readonly host: Host;
  readonly clock: Clock;
  /** Is told when {@linkcode RuleResources.refresh} has work. */
  readonly onStale: () => void;
}

/**
 * The resources that a config's rules make, as paths come and go. At the limit on resources, one
 * whose path has gone makes way for a new match, and one whose path is there never does. `specs`
 * and `unserved` are current only after `refresh`, which each pass calls first.
 */
export class RuleResources {
  /** It is one array until something in it changes. */
  unserved: readonly Unserved[] = [];
  readonly #options: RuleResourcesOptions;
  readonly #specs = new Map<string, ResourceSpec>();
  /** When each resource whose path has gone is due to end, soonest first. */
  readonly #ending = new Map<string, number>();
  /** The names that there is no room for, oldest first. */
  readonly #waiting = new Set<string>();
  #matches: RuleMatches | undefined;
  #edited = false;
  #cancelTimer: (() => void) | undefined;

  constructor(options: RuleResourcesOptions) {
    this.#options = options;
  }

  get specs(): ResourceSpec[] {
    return [...this.#specs.values()];
  }

  /** Takes new rules. A resource that they would no longer make ends at once. */
  configure(rules: Rules | undefined): void {
    const { host, onStale } = this.#options;
    this.close();
    const matches = this.#matches = rules && new RuleMatches(host, rules, onStale);
    this.#waiting.clear();
    this.#edited = true;
    for (const [name, { source }] of this.#specs) {
      const spec = "path" in source
        ? matches?.specFor(source.path.slice("/dev/".length))
        : undefined;
      if (spec?.name === name) {
        this.#specs.set(name, spec);
        matches?.changed.add(name);
      } else this.#end(name);
    }
  }

  /** Takes in what has come, gone or run out of time. Returns whether `specs` has changed. */
  refresh(): boolean {
    const { clock, onStale } = this.#options, matches = this.#matches, now = clock.now();
    const [soonest = Infinity] = this.#ending.values();
    if (!matches?.refresh() && !this.#edited && soonest > now) return false;
    if (matches) this.#take(matches, now);
    for (const [name, at] of this.#ending) {
      if (at <= now || this.#ending.size > MAX_LINGERING) this.#end(name);
    }
    if (matches) this.#admit(matches);

    const unserved = [...matches?.unserved() ?? [], ...this.#excess()];
    if (!equal(unserved, this.unserved)) this.unserved = unserved;
    this.#cancelTimer?.();
    const [next] = this.#ending.values();
    if (next !== undefined) {
      this.#cancelTimer = clock.after(next - now, () => {
        // A timer may fire a little early, and a refresh with nothing to do would set no other.
        this.#edited = true;
        onStale();
      });
    }
    const edited = this.#edited;
    this.#edited = false;
    return edited;
  }

  close(): void {
    this.#cancelTimer?.();
    this.#matches?.close();
  }

  #take(matches: RuleMatches, now: number): void {
    for (const name of matches.changed) {
      const spec = matches.specOf(name), known = this.#specs.get(name);
      if (known === undefined) {
        if (spec) this.#waiting.add(name);
        else this.#waiting.delete(name);
      } else if (spec) {
        this.#ending.delete(name);
        if (!equal(spec, known)) this.#set(spec);
      } else if (!this.#ending.has(name)) this.#ending.set(name, now + LINGER_MS);
    }
    matches.changed.clear();
  }

  #admit(matches: RuleMatches): void {
    for (const name of this.#waiting) {
      if (this.#specs.size >= MAX_RESOURCES) {
        const [oldest] = this.#ending.keys();
        if (oldest === undefined) return;
        this.#end(oldest);
      }
      this.#waiting.delete(name);
      const spec = matches.specOf(name);
      if (spec) this.#set(spec);
    }
  }

  #set(spec: ResourceSpec): void {
    this.#specs.set(spec.name, spec);
    this.#edited = true;
  }

  #end(name: string): void {
    this.#specs.delete(name);
    this.#ending.delete(name);
    this.#edited = true;
  }

  #excess(): Unserved[] {
    const [name] = this.#waiting, others = this.#waiting.size - 1;
    if (name === undefined) return [];
    const reason = `nodeplug serves at most ${MAX_RESOURCES} resources` +
      `${others > 0 ? `, which leaves out ${others} more too` : ""}; match fewer paths`;
    return [{ name, reason }];
  }
}
