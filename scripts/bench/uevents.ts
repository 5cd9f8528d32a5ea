// A listener for udev's events in a pod's network namespace. It binds the socket that libudev does.
import { createRequire } from "node:module";
import process from "node:process";

/** 16, 3 and 15 are AF_NETLINK, SOCK_RAW and NETLINK_KOBJECT_UEVENT. Group 2 is udevd's. */
const LISTENER = `
const fs = require("fs"), [, koffi, only] = process.argv, libc = require(koffi).load(null);
const socket = libc.func("int socket(int, int, int)")(16, 3, 15), address = new Uint32Array([16, 0, 2]);
if (libc.func("int bind(int, const void *, uint32_t)")(socket, address, 12) < 0) throw new Error("bind");
fs.writeSync(1, "listen " + process.hrtime.bigint() + "\\n");
for (const message = Buffer.alloc(8192);;) {
  const length = fs.readSync(socket, message), at = process.hrtime.bigint();
  const properties = message.toString("utf8", 40, length).split("\\0").filter((one) => one);
  if (only && !properties.includes("DEVNAME=" + only)) continue;
  const action = properties.find((one) => one.startsWith("ACTION=")).slice("ACTION=".length);
  fs.writeSync(1, [action, at, ...properties].join(" ") + "\\n");
}`;

/**
 * The command that listens in the network namespace of a process. It prints "listen" and the time
 * once it does, and then a line for each event: its action, the time, and its properties.
 *
 * @param path The only device file whose events to print.
 */
export function listenerIn(pid: number, path = ""): string[] {
  const koffi = createRequire(import.meta.url).resolve("koffi");
  return ["nsenter", `--net=/proc/${pid}/ns/net`, process.execPath, "-e", LISTENER, koffi, path];
}
