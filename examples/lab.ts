// A lab's plugin. Each board shows its flash as a USB disk, which is checked, and wiped between pods.
import type { FileHandle } from "node:fs/promises";
import type { DaemonConfig } from "nodeplug/daemon";

const FLASH_BYTES = 4 * 1024 * 1024;

/** It is that of node:fs/promises, and in a test one that reaches no real disk. */
type Open = (path: string, flags: string) => Promise<FileHandle>;

export function labConfig(open: Open): DaemonConfig {
  return {
    domain: "lab.example",
    resources: {
      board: {
        // Whatever this matches is wiped, so it names the lab's own model.
        path: "/dev/disk/by-id/usb-Example_LabBoard_*-0:0",
        containerPath: "/dev/board",
        // It only reads, since it also runs while a pod has the board.
        async health({ nodes: [disk] }) {
          await using flash = await open(disk!.localPath, "r");
          const { bytesRead } = await flash.read(new Uint8Array(1), 0, 1, FLASH_BYTES - 1);
          return bytesRead === 1 ? undefined : "its flash is missing or too small";
        },
        async release({ nodes: [disk] }, signal) {
          // With "s", a write returns only once it has reached the board.
          await using flash = await open(disk!.localPath, "rs+");
          await flash.writeFile(new Uint8Array(FLASH_BYTES), { signal });
        },
      },
    },
  };
}
