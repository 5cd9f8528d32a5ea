import type { Sysfs } from "./sysfs.ts";
import type { HostTree } from "./tree.ts";

/** Directories under /dev that hold only links, terminals or files, some of them very busy. */
const NO_HARDWARE = /^\/dev\/(block|char|cpu|disk|hugepages|mqueue|pts|shm|\..*|.*\/by-.*)$/;
/** /dev/bus/usb/001 is the deepest directory that the kernel makes. */
const MAX_DEPTH = 3;

/** Reports each path that comes or goes under /dev, in directories that appear later too. */
export function watchNodes(tree: HostTree, sys: Sysfs, listener: (path: string) => void): void {
  const watched = new Set<string>();
  const look = (path: string, depth: number, isNews: boolean): void => {
    try {
      if (depth > MAX_DEPTH || NO_HARDWARE.test(path) || (depth > 0 && !sys.isDirectory(path))) {
        if (isNews) listener(path);
      } else if (!watched.has(path)) {
        watched.add(path);
        const directory = tree.directory(path);
        directory.listeners.add((name) => look(`${path}/${name}`, depth + 1, true));
        // A new directory's first nodes are made before anyone can watch it.
        for (const name of directory.names()) look(`${path}/${name}`, depth + 1, isNews);
      }
    } catch { /* What nodeplug may not look at, it could not offer either. */ }
  };
  look("/dev", 0, false);
}
