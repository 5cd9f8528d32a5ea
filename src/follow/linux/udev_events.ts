// Sends udev's events into a container's network namespace, where libudev listens for them.
//
// A netlink socket belongs to the namespace that its thread was in when it was made. So the main
// thread enters the pod's namespace, makes the socket, and goes straight back. No JavaScript of
// anyone else's runs in between, and none of these calls can be made to wait.
//
// The containers of a pod share that namespace, so every one of them can hear the events.

import koffi from "koffi";
import { closeSync, fstatSync, openSync, statSync } from "node:fs";
import process from "node:process";
import { codeOf } from "../../core/errors.ts";
import type { Uevent } from "../events.ts";
import type { Target } from "../kernel.ts";
import { udevMessage } from "../udev_message.ts";
import { openProcess } from "./container_dev.ts";
import { lastError } from "./syscalls.ts";

// These have the same values on x86-64 and arm64.
const CLONE_NEWNET = 0x40000000;
const AF_NETLINK = 16;
const SOCK_RAW = 3;
const SOCK_NONBLOCK = 0o4000;
const SOCK_CLOEXEC = 0o2000000;
const NETLINK_KOBJECT_UEVENT = 15;
/** A `sockaddr_nl` for group 2, which is udevd's. Group 1 is the kernel's own. */
const UDEV_GROUP = new Uint32Array([AF_NETLINK, 0, 2]);

const libc = koffi.load(null);
const setns = libc.func("int setns(int fd, int type)");
const socket = libc.func("int socket(int domain, int type, int protocol)");
const sendto = libc.func(
  "long sendto(int fd, const void *data, size_t size, int flags, const void *to, uint32_t toSize)",
);

let lastSequence = 0;

/** Does the work of `Kernel.sendEvents`. `hostRoot` has no slash at its end. */
export async function sendEvents(
  target: Target,
  events: readonly Uevent[],
  hostRoot: string,
): Promise<void> {
  await using proc = await openProcess(target, hostRoot);
  const namespace = openSync(proc.at("ns/net"), "r");
  try {
    // The host's programs have heard the real udevd, and must not hear each event twice.
    if (fstatSync(namespace).ino === statSync(`${hostRoot}/proc/1/ns/net`).ino) return;
    const sender = socketIn(namespace);
    try {
      for (const event of events) send(sender, udevMessage(event, ++lastSequence));
    } finally {
      closeSync(sender);
    }
  } finally {
    closeSync(namespace);
  }
}

/** Makes a socket for uevents in the network namespace that a descriptor stands for. */
function socketIn(namespace: number): number {
  const home = openSync("/proc/thread-self/ns/net", "r");
  try {
    if (setns(namespace, CLONE_NEWNET) < 0) throw lastError("setns");
    const type = SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC;
    const descriptor: number = socket(AF_NETLINK, type, NETLINK_KOBJECT_UEVENT);
    const error = descriptor < 0 ? lastError("socket") : undefined;
    // If the daemon stayed there, it would reach the API server through the pod's network.
    if (setns(home, CLONE_NEWNET) < 0) process.abort();
    if (error) throw error;
    return descriptor;
  } finally {
    closeSync(home);
  }
}

function send(descriptor: number, message: Uint8Array): void {
  if (sendto(descriptor, message, message.length, 0, UDEV_GROUP, UDEV_GROUP.byteLength) >= 0) {
    return;
  }
  const error = lastError("sendto");
  // The listeners have had it by then. Only the kernel, which gets a copy, has refused that.
  if (codeOf(error) !== "ECONNREFUSED") throw error;
}
