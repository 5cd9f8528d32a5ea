// Searches all of /dev for the paths that pass a test, and keeps the result true. It serves the
// formats of other plugins that match regular expressions, which unlike a glob do not say where to
// look. Links can form cycles and users can fill some directories, so the search has limits.

import { attempt, messageOf } from "../core/errors.ts";
import type { Directory } from "./directory.ts";
import type { Host } from "./host.ts";
import { Reader } from "./readers.ts";

/** The most names in a path below /dev. */
const MAX_DEPTH = 11;
/**
 * How many entries are looked at. Links have their own share, so that a cycle hides no real device
 * file.
 */
const ROOM = { direct: 50_000, linked: 10_000 } as const;
/**
 * A directory takes an inotify watch, of which the host has a limited number, so it counts as this
 * many entries besides its own.
 */
const DIRECTORY_COST = 20;

/** These hold no device files, give no events, and have links to everywhere. */
const KERNEL_FILES = /^\/(proc|sys)(\/|$)/;
/** Any user can fill these, with links to any device too. */
const SCRATCH = /^\/dev\/(shm|mqueue|hugepages)(?:\/|$)/;

/** Whether a resolved directory is one of those in which the kernel and udev put device files. */
export function isDeviceDirectory(path: string): boolean {
  return path.startsWith("/dev/") && !SCRATCH.test(path);
}

/** What a {@linkcode Walk} looks for, and whom it tells. Paths are relative to /dev. */
interface WalkOptions {
  matches(path: string): boolean;
  /** Whether a path that begins with `prefix`, which ends in a slash, could match. */
  mayMatchBelow(prefix: string): boolean;
  /** Whether a directory that any user can write to, such as "shm", is asked for by its name. */
  asksFor(name: string): boolean;
  /** Is told each match that comes or goes. */
  onMatch(path: string, present: boolean): void;
  /** Is told when {@linkcode Walk.refresh} has work. */
  onStale(): void;
}

/** A directory, or a link that may lead to one. */
interface Branch {
  /** Its path with a slash at the end, or "" for /dev. */
  readonly prefix: string;
  readonly name: string;
  readonly depth: number;
  readonly parent: Listing | undefined;
  readonly isLink: boolean;
  /** Whose room it uses: "linked" if it is a link, or lies behind one. */
  readonly share: keyof typeof ROOM;
  /** Wakes when it may lead somewhere else. */
  readonly reader: Reader;
  listing?: Listing | undefined;
}

/** The directory that a branch leads to, with the entries that matter. */
interface Listing {
  /** Its resolved path. */
  readonly path: string;
  readonly directory: Directory;
  readonly listener: (name: string) => void;
  /** What it has taken of its share's room. */
  readonly cost: number;
  readonly matched: Set<string>;
  readonly branches: Map<string, Branch>;
}

/**
 * Follows the paths under /dev that pass a test, through links to directories too. An event costs a
 * look at the one entry that it names.
 *
 * Nothing is searched until the owner calls {@linkcode refresh}, which it must do again after each
 * `onStale`. `onMatch` is called during a refresh, and also straight from an event. A directory
 * that cannot be read or does not fit is not an error, and is listed by {@linkcode skipped}.
 */
export class Walk {
  readonly #host: Host;
  readonly #options: WalkOptions;
  readonly #root: Branch;
  /** How many more entries each share may look at. */
  readonly #room: Record<Branch["share"], number> = { ...ROOM };
  /** The branches that the next refresh visits. */
  readonly #stale = { direct: new Set<Branch>(), linked: new Set<Branch>() };
  /** The directories that could not be searched, and why. */
  readonly #skipped = new Map<Branch, string>();

  constructor(host: Host, options: WalkOptions) {
    this.#host = host;
    this.#options = options;
    const place = { prefix: "", name: "dev", depth: 0, parent: undefined };
    this.#root = this.#branch({ ...place, isLink: false, share: "direct" });
  }

  /** Each directory that could not be searched, with the reason. */
  skipped(): [path: string, reason: string][] {
    return [...this.#skipped].map(([{ prefix }, reason]) => [`/dev/${prefix}`, reason]);
  }

  /** Searches the directories that have appeared, nearest first. Returns whether there were any. */
  refresh(): boolean {
    const { direct, linked } = this.#stale;
    const any = direct.size + linked.size > 0;
    while (direct.size + linked.size > 0) {
      for (const stale of [direct, linked]) {
        for (const branch of stale) {
          stale.delete(branch);
          this.#visit(branch);
        }
      }
    }
    return any;
  }

  /** Stops following. Every match is reported as gone. */
  close(): void {
    this.#drop(this.#root);
  }

  /** Makes a branch, to be visited at the next refresh. */
  #branch(fields: Omit<Branch, "reader">): Branch {
    const branch: Branch = { ...fields, reader: new Reader(() => this.#queue(branch)) };
    fields.parent?.branches.set(fields.name, branch);
    this.#queue(branch);
    return branch;
  }

  #queue(branch: Branch): void {
    this.#stale[branch.share].add(branch);
    this.#options.onStale();
  }

  /** Finds where a branch leads now, and lists that directory if it is another than before. */
  #visit(branch: Branch): void {
    const host = this.#host;
    const { name, parent, reader } = branch;
    this.#skipped.delete(branch);
    try {
      const found = host.track(reader, () => host.tree.resolve(name, parent?.path));
      if (found?.entry.type === "dir" && found.path === branch.listing?.path) return;
      this.#leave(branch);
      if (found === undefined) return;
      // Most links lead to device files, and following each of those would make every event dearer.
      if (found.entry.type !== "dir" || this.#isBarred(branch, found.path)) this.#drop(branch);
      else this.#enter(branch, found.path);
    } catch (error) {
      this.#leave(branch);
      this.#skipped.set(branch, `it cannot be read: ${messageOf(error)}`);
    }
  }

  #isBarred({ prefix }: Branch, path: string): boolean {
    const [, scratch] = SCRATCH.exec(path) ?? SCRATCH.exec(`/dev/${prefix}`) ?? [];
    return KERNEL_FILES.test(path) || (scratch !== undefined && !this.#options.asksFor(scratch));
  }

  /** Lists a directory and listens to it, if there is room. */
  #enter(branch: Branch, path: string): void {
    const directory = this.#host.tree.directory(path);
    const names = directory.names();
    const cost = names.length + DIRECTORY_COST;
    const { share } = branch;
    if (cost > this.#room[share]) {
      const where = share === "linked" ? "behind links" : "under /dev";
      const reason = `nodeplug searches at most ${ROOM[share]} entries ${where}; ` +
        "begin each pattern with ^ and a name, and use no |";
      return void this.#skipped.set(branch, reason);
    }
    this.#room[share] -= cost;
    const listener = (name: string): void => this.#look(branch, name);
    branch.listing = { path, directory, listener, cost, matched: new Set(), branches: new Map() };
    directory.listeners.add(listener);
    for (const name of names) listener(name);
  }

  /** Brings one entry of a directory up to date: whether it matches, and whether it is a branch. */
  #look({ prefix, depth, share, listing }: Branch, name: string): void {
    if (listing === undefined) return;
    const { matched, branches, directory } = listing;
    const path = prefix + name;
    const options = this.#options;
    const isMatch = matched.has(name) || options.matches(path);
    const goesOn = depth + 1 < MAX_DEPTH && options.mayMatchBelow(`${path}/`);
    if (!isMatch && !goesOn) return;
    const entry = attempt(() => directory.child(name))?.entry;
    if (isMatch && matched.has(name) !== (entry !== undefined)) {
      if (entry) matched.add(name);
      else matched.delete(name);
      options.onMatch(path, entry !== undefined);
    }
    const isLink = entry?.type === "symlink" && !KERNEL_FILES.test(entry.target);
    const isBranch = goesOn && (isLink || entry?.type === "dir");
    const known = branches.get(name);
    if (isBranch && known?.isLink === isLink) return;
    if (known) this.#drop(known);
    if (!isBranch) return;
    const place = { prefix: `${path}/`, name, depth: depth + 1, parent: listing };
    this.#branch({ ...place, isLink, share: isLink ? "linked" : share });
  }

  /** Undoes `#enter`, for all that is below the branch too. The branch itself is still followed. */
  #leave(branch: Branch): void {
    const { listing, prefix, share } = branch;
    if (listing === undefined) return;
    branch.listing = undefined;
    listing.directory.listeners.delete(listing.listener);
    for (const name of listing.matched) this.#options.onMatch(prefix + name, false);
    for (const below of listing.branches.values()) this.#drop(below);
    this.#room[share] += listing.cost;
    // What did not fit may do so now.
    for (const other of this.#skipped.keys()) {
      this.#skipped.delete(other);
      this.#queue(other);
    }
  }

  /** Stops following a branch. */
  #drop(branch: Branch): void {
    this.#leave(branch);
    branch.reader.release();
    branch.parent?.branches.delete(branch.name);
    this.#stale[branch.share].delete(branch);
    this.#skipped.delete(branch);
  }
}
