import { execFileSync } from "node:child_process";
import { mkdirSync, mkdtempSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { dirname } from "node:path";

const ADDRESS = "0000:01:00.0", CARD = `/sys/devices/pci0000:00/${ADDRESS}`;
const FILES = {
  vendor: "0x1b36",
  device: "0x00ac",
  class: "0x120000",
  numa_node: "0",
  serial_number: "S1",
  "hwmon/hwmon0/temp1_input": "40000",
  "accel/accel0/dev": "0:0",
  "accel/accel0/uevent": "DEVNAME=accel/accel0",
};

/**
 * A host root on disk with a card that examples/vendor.ts looks for. It has only one, because the
 * only node that can be made without root is 0:0.
 */
export function cardHost() {
  // An overlay, which /tmp often is, refuses even that node.
  const root = mkdtempSync("/dev/shm/np-");
  const at = (path) => (mkdirSync(dirname(root + path), { recursive: true }), root + path);
  for (const [name, text] of Object.entries(FILES)) {
    writeFileSync(at(`${CARD}/${name}`), `${text}\n`);
  }
  symlinkSync("../../../bus/pci/drivers/example", at(`${CARD}/driver`));
  symlinkSync(CARD, at(`/sys/bus/pci/devices/${ADDRESS}`));
  execFileSync("mknod", [at("/dev/accel/accel0"), "c", "0", "0"]);
  return { root, [Symbol.dispose]: () => rmSync(root, { recursive: true }) };
}
