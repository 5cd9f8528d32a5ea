// The notes that `explain` adds to a resource. Each is about something that is likely to surprise a
// pod's author although the device is delivered, such as a device file that only root can open.

import { attempt } from "../core/errors.ts";
import type { HostNode } from "../core/host_node.ts";
import { usbDeviceAbove } from "../host/names.ts";
import type { Sysfs } from "../host/sysfs.ts";
import type { DevicePath, Hardware } from "../model/hardware.ts";
import type { ResourceSnapshot } from "../model/snapshot.ts";
import type { ResourceSpec } from "../model/spec.ts";

const DRM_MAJOR = 226;
const KERNEL_NUMBERED =
  /^\/dev\/(tty(USB|ACM)\d+|video\d+|hidraw\d+|input\/event\d+|sd[a-z]+\d*|bus\/usb\/\d+\/\d+|vfio\/\d+)$/;

const isDrm = ({ nodes }: DevicePath): boolean => nodes[0]?.entry.major === DRM_MAJOR;

/** What is likely to break an application although the device is delivered. It is also logged. */
export function warningsFor(hardware: readonly Hardware[]): string[] {
  const renamed = hardware.flatMap(({ paths }) =>
    paths.filter((path) => isDrm(path) && ![path.path, path.target].includes(path.containerPath))
  );
  return renamed.map(({ target, containerPath }) =>
    `${target} is renamed to ${containerPath}, but VA-API and libdrm reopen the kernel's own ` +
    'name; use containerPath: "{target}"'
  );
}

/** What is known of the host. */
interface Surroundings {
  readonly sys: Sysfs;
  /** Whether the container runtime is known to have CDI on. */
  readonly hasCdi: boolean | undefined;
  readonly hasUdev: boolean | undefined;
}

/** What a person setting up pods for this resource should know. */
export function adviceFor(
  { spec, offers }: Pick<ResourceSnapshot, "spec" | "offers">,
  { sys, hasCdi = false, hasUdev }: Surroundings,
): string[] {
  const hardware = offers.flatMap(({ hardware }) => hardware ?? []);
  const paths = hardware.flatMap(({ paths }) => paths);
  const advice = [...warningsFor(hardware), ...accessAdvice(spec, paths.flatMap((p) => p.nodes))];
  const numbered = hardware.filter(({ attributes }) => !attributes).flatMap(({ paths }) => paths)
    .find(({ path, shared }) => !shared && KERNEL_NUMBERED.test(path));
  if (numbered) {
    const kind = kindFor(numbered, sys);
    advice.push(
      `The kernel numbers ${numbered.path} in order of arrival, so after a replug or reboot it ` +
        `may be other hardware. Select it with ${kind}, as nodeplug scan shows`,
    );
  }
  const located = hardware.find(({ numa }) => numa !== undefined);
  const unlocated = hardware.find(({ numa }) => numa === undefined);
  if (located && unlocated) {
    advice.push(
      `No device carries its NUMA node, since ${unlocated.name} has none and the kubelet would ` +
        "never pick it. To have them, put it in a resource of its own",
    );
  }
  if (spec.udev && !hasUdev) {
    advice.push(
      "There is no /run/udev/data to be seen, so pods get the kernel's names but no links or data. " +
        "If the host runs udev, mount its /run/udev below the host root, as the chart does",
    );
  }
  if (spec.cdi === "only" && !hasCdi) {
    advice.push("A container runtime with CDI turned off starts pods without the device");
  } else if (spec.ownership && !hasCdi) {
    advice.push("owner and mode apply only where the container runtime has CDI turned on");
  } else if (!spec.cdi && paths.some(({ moves }) => moves)) {
    const library = paths.some(({ kind }) => kind === "bus") ? "libusb" : "the kernel's name";
    advice.push(
      `With cdi: false, a program that uses ${library} does not find the device after a replug`,
    );
  }
  return advice;
}

/** The kind of resource that would find the hardware behind a path by more than its number. */
function kindFor({ path, nodes: [node] }: DevicePath, sys: Sysfs): string {
  if (path.startsWith("/dev/vfio/")) return "vfio";
  const directory = node && attempt(() => sys.deviceOf(node.entry));
  const isUsb = directory ? usbDeviceAbove(directory) : /^\/dev\/(tty|bus\/usb)/.test(path);
  return isUsb ? "usb" : "sysfs";
}

/** What a pod that is not root needs in order to open these device files. */
function accessAdvice({ ownership, policy }: ResourceSpec, nodes: readonly HostNode[]): string[] {
  if (ownership?.uid !== undefined) return [];
  const closed = nodes.map(({ path, entry }) => ({
    path,
    ...entry,
    mode: ownership?.mode ?? entry.mode,
  }))
    .filter(({ mode }) => (mode & 0o006) !== 0o006);
  const viaGroup = ({ mode, gid }: { mode: number; gid: number }): boolean =>
    (mode & 0o060) === 0o060 && gid !== 0;
  const byGroup = closed.filter(viaGroup);
  const rootOnly = closed.find((node) => !viaGroup(node));
  const advice = [...new Map(byGroup.map(({ gid, path }) => [gid, path]))].map(([gid, path]) =>
    `A non-root pod needs group ${gid} for ${path}: set securityContext.supplementalGroups: [${gid}]`
  );
  if (rootOnly) {
    const keys = `owner or mode${policy.guarded ? "" : ", in nodeplug's own config format"}`;
    advice.push(`Only root can open ${rootOnly.path}; a non-root pod needs ${keys}`);
  }
  return advice;
}
