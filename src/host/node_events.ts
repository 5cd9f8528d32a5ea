// Turns the watches on /dev into one stream of paths. Sysfs gives no events, and nodeplug does not
// listen to udev, so a device file that comes or goes is how the caches of sysfs learn that
// hardware has changed. Each directory takes one inotify watch, so those that can hold no hardware
// are left out.

import type { Sysfs } from "./sysfs.ts";
import type { HostTree } from "./tree.ts";

/** Directories under /dev that hold only links, terminals or files, some of them very busy. */
const NO_HARDWARE = /^\/dev\/(block|char|cpu|disk|hugepages|mqueue|pts|shm|\..*|.*\/by-.*)$/;
/** /dev/bus/usb/001 is the deepest directory that the kernel makes. */
const MAX_DEPTH = 3;

/** Reports each path that comes or goes under /dev, in directories that appear later too. */
export function watchNodes(tree: HostTree, sys: Sysfs, listener: (path: string) => void): void {
  /** How to stop watching each directory. */
  const watched = new Map<string, () => void>();
  /** @param isNews False for what was there at the start, which is not reported. */
  const watch = (path: string, depth: number, isNews: boolean): void => {
    const directory = tree.directory(path);
    const onEntry = (name: string): void => look(`${path}/${name}`, depth + 1, true);
    directory.listeners.add(onEntry);
    watched.set(path, () => {
      watched.delete(path);
      // The device files that went with the directory may not have been reported yet.
      directory.poll(false);
      directory.listeners.delete(onEntry);
    });
    // A new directory's first device files are made before anyone can watch it.
    for (const name of directory.names()) look(`${path}/${name}`, depth + 1, isNews);
  };
  const look = (path: string, depth: number, isNews: boolean): void => {
    try {
      const isWanted = depth <= MAX_DEPTH && !NO_HARDWARE.test(path);
      if (isWanted && (depth === 0 || sys.isDirectory(path))) {
        if (!watched.has(path)) watch(path, depth, isNews);
        return;
      }
      // If a directory was here, it has gone.
      watched.get(path)?.();
      if (isNews) listener(path);
    } catch { /* What nodeplug may not look at, it could not offer either. */ }
  };
  look("/dev", 0, false);
}
