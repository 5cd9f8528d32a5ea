// The nodes that an `onNodes` stands for, and what can be said of several such sets from their
// globs alone.
//
// A node is in the set if it matches one of the plain globs and none of those that begin with "!".
// Their order does not matter, and a list that has only "!" globs starts from every node.

import { type GlobStep, isGlob, parseGlob } from "../core/glob.ts";

/** Some globs for the names of nodes. A fleet's list can be long, so plain names are looked up. */
class Globs {
  readonly list: readonly string[];
  readonly #written: ReadonlySet<string>;
  readonly #wild: readonly (readonly [glob: string, step: GlobStep | undefined])[];

  constructor(list: readonly string[]) {
    this.list = list;
    this.#written = new Set(list);
    this.#wild = list.filter(isGlob).map((glob) => [glob, parseGlob(glob)[0]]);
  }

  matches(name: string): boolean {
    return (this.#written.has(name) && !isGlob(name)) ||
      this.#wild.some(([, step]) => typeof step === "function" && step(name));
  }

  /** Whether they surely match every name that `glob` does, as "pi-*" does for "pi-1*". */
  cover(glob: string): boolean {
    if (!isGlob(glob)) return this.matches(glob);
    return this.#written.has(glob) ||
      this.#wild.some(([wide]) => wide === `${prefixOf(wide)}*` && glob.startsWith(prefixOf(wide)));
  }
}

/** The nodes that one `onNodes` stands for. With no globs it is every node. */
export class NodeSet {
  /** As they were written, with their "!". */
  readonly globs: readonly string[];
  readonly included: Globs;
  readonly excluded: Globs;

  constructor(globs: readonly string[] = []) {
    this.globs = globs;
    const plain = globs.filter((glob) => !glob.startsWith("!"));
    this.included = new Globs(plain.length > 0 ? plain : ["*"]);
    this.excluded = new Globs(globs.flatMap((glob) => glob.startsWith("!") ? glob.slice(1) : []));
  }

  has(name: string): boolean {
    return this.included.matches(name) && !this.excluded.matches(name);
  }

  /**
   * Whether each of its nodes is surely in one of `others`. With no others, whether it is empty.
   */
  isWithin(others: readonly NodeSet[]): boolean {
    const whole = others.filter(({ excluded }) => excluded.list.length === 0);
    const isSettled = (glob: string): boolean =>
      this.excluded.cover(glob) || whole.some(({ included }) => included.cover(glob));
    return this.included.list.every((glob) => {
      if (isSettled(glob)) return true;
      if (!isGlob(glob)) return others.some((other) => other.has(glob));
      // A set with "!" globs covers this glob if what each of them leaves out is either outside the
      // glob, or is covered in another way.
      return others.some(({ included, excluded }) =>
        included.cover(glob) &&
        excluded.list.every((hole) => areApart(hole, glob) || isSettled(hole))
      );
    });
  }

  /** Whether surely no node is in both. */
  isApartFrom(other: NodeSet): boolean {
    return this.included.list.every((glob) => {
      if (!isGlob(glob)) return !this.has(glob) || !other.has(glob);
      return other.excluded.cover(glob) ||
        other.included.list.every((theirs) =>
          this.excluded.cover(theirs) || areApart(glob, theirs)
        );
    });
  }
}

/** The text before a glob's first wildcard. */
function prefixOf(glob: string): string {
  return glob.replace(/[*?[\\].*/s, "");
}

/** Whether surely no name matches both globs. */
function areApart(a: string, b: string): boolean {
  const [first, second] = [prefixOf(a), prefixOf(b)];
  if (!first.startsWith(second) && !second.startsWith(first)) return true;
  if (!isGlob(a)) return !new Globs([b]).matches(a);
  return !isGlob(b) && !new Globs([a]).matches(b);
}
