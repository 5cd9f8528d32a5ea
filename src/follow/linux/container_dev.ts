import * as fs from "node:fs";
import process from "node:process";
import { codeOf, messageOf, quote } from "../../core/errors.ts";
import { packDevice } from "../../core/host_node.ts";
import { normalize, segments } from "../../core/paths.ts";
import type { Node, Target } from "../kernel.ts";
import { Descriptor } from "./descriptor.ts";
import { mknodat } from "./syscalls.ts";

// The container can change its /dev at any moment. So no path through it is ever resolved: each
// directory is opened by its name in the last, never through a link and never across a mount.

const O_PATH = 0o10000000;
const TMPFS_MAGIC = 0x01021994;
const TEMPORARY = ".nodeplug";
/** How much of a container's /dev is searched for stale nodes. It has about 20 entries at its start. */
const SEARCH = { depth: 4, entries: 2000 } as const;

/** Makes and removes nodes in a container's own /dev. See `Kernel.setNodes`. */
export function setNodes(
  { target, hostRoot }: { target: Target; hostRoot: string },
  nodes: readonly Node[],
  isStale: (path: string) => boolean,
): void {
  using dev = openDev(target, hostRoot);
  const failures: string[] = [];
  const change = (path: string, work: () => void): void => {
    try {
      work();
    } catch (error) {
      failures.push(`${quote(path)} cannot be changed: ${codeOf(error) ?? messageOf(error)}`);
    }
  };
  const umask = process.umask(0);
  try {
    for (const node of nodes) change(node.path, () => make(dev, namesBelowDev(node.path), node));
  } finally {
    process.umask(umask);
  }

  let budget = SEARCH.entries;
  const sweep = (directory: Descriptor, path: string): void => {
    for (const entry of entriesOf(directory, () => budget-- > 0)) {
      const { name } = entry, here = `${path}/${name}`;
      if (entry.isDirectory() && segments(here).length <= SEARCH.depth) {
        using child = enterIfOwn(directory, name);
        if (child) sweep(child, here);
      } else if (entry.isCharacterDevice() || entry.isBlockDevice()) {
        if (isStale(here)) {
          change(here, () => fs.unlinkSync(directory.at(name)));
        }
      }
    }
  };
  change("/dev", () => sweep(dev, "/dev"));
  if (failures.length > 0) throw new Error(failures[0]);
}

function openDev({ id, pid }: Target, hostRoot: string): Descriptor {
  // The descriptor stands for one process, even if its number is reused.
  using proc = new Descriptor(fs.openSync(`${hostRoot}/proc/${pid}`, O_PATH));
  if (!fs.readFileSync(proc.at("cgroup"), "utf8").includes(id)) {
    throw new Error("its first process is not on this host");
  }
  using root = new Descriptor(fs.openSync(proc.at("root"), O_PATH | fs.constants.O_DIRECTORY));
  // By either of these, a process could pass another tmpfs off as its /dev.
  if (fs.readlinkSync(proc.at("ns/user")) !== fs.readlinkSync("/proc/self/ns/user")) {
    throw new Error("its first process has entered a user namespace");
  }
  using above = open(root, "..");
  if (
    mountOf(above) !== mountOf(root) || fs.fstatSync(above.fd).ino !== fs.fstatSync(root.fd).ino
  ) {
    throw new Error("its first process has changed its root");
  }
  using dev = open(root, "dev");
  // devtmpfs has the magic number of tmpfs.
  const isOwn = mountOf(dev) !== mountOf(root) && fs.statfsSync(dev.at(".")).type === TMPFS_MAGIC &&
    fs.fstatSync(dev.fd).dev !== fs.statSync(`${hostRoot}/dev`).dev;
  if (!isOwn) throw new Error("its /dev is not its own");
  return open(dev, ".");
}

/** Replaces a node in one step, so that a program never finds the path missing or half made. */
function make(directory: Descriptor, [name = "", ...rest]: readonly string[], node: Node): void {
  const stats = fs.lstatSync(directory.at(name), { throwIfNoEntry: false });
  if (rest.length > 0) {
    if (stats === undefined) fs.mkdirSync(directory.at(name), 0o755);
    using child = enterIfOwn(directory, name);
    if (child === undefined) throw new Error("a link, a file or a mount is in its way");
    return make(child, rest, node);
  }
  const isSameType = node.type === "char" ? stats?.isCharacterDevice() : stats?.isBlockDevice();
  if (isSameType && stats?.rdev === packDevice(node) && !node.isRenewed) return;
  const temporary = directory.at(TEMPORARY);
  if (fs.lstatSync(temporary, { throwIfNoEntry: false })) fs.unlinkSync(temporary);
  mknodat(directory.fd, TEMPORARY, node);
  try {
    fs.lchownSync(temporary, node.uid, node.gid);
    fs.renameSync(temporary, directory.at(name));
  } catch (error) {
    fs.unlinkSync(temporary);
    throw error;
  }
}

function namesBelowDev(path: string): string[] {
  const [first, ...names] = segments(path);
  if (first === "dev" && names.length > 0 && normalize(path) === path) return names;
  throw new Error("it is outside /dev");
}

/** A subdirectory, unless it is something else or is on another mount. */
function enterIfOwn(directory: Descriptor, name: string): Descriptor | undefined {
  let child: Descriptor;
  try {
    child = open(directory, name);
  } catch {
    return undefined;
  }
  if (mountOf(child) === mountOf(directory)) return child;
  child[Symbol.dispose]();
}

function open(directory: Descriptor, name: string): Descriptor {
  const { O_DIRECTORY, O_NOFOLLOW } = fs.constants;
  return new Descriptor(fs.openSync(directory.at(name), O_PATH | O_DIRECTORY | O_NOFOLLOW));
}

function mountOf({ fd }: Descriptor): string | undefined {
  return /^mnt_id:\s*(\d+)/m.exec(fs.readFileSync(`/proc/self/fdinfo/${fd}`, "utf8"))?.[1];
}

function entriesOf(directory: Descriptor, mayRead: () => boolean): fs.Dirent[] {
  const stream = fs.opendirSync(directory.at(".")), entries: fs.Dirent[] = [];
  try {
    for (let entry; mayRead() && (entry = stream.readSync());) entries.push(entry);
    return entries;
  } finally {
    stream.closeSync();
  }
}
