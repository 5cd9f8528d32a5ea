import type { DevicePath, HostNode } from "../model/hardware.ts";
import type { ResourceSpec } from "../model/spec.ts";
import type { ResourceSnapshot } from "../inventory/snapshot.ts";

const DRM_MAJOR = 226;
const KERNEL_NUMBERED =
  /^\/dev\/(tty(USB|ACM)\d+|video\d+|hidraw\d+|input\/event\d+|sd[a-z]+\d*|bus\/usb\/\d+\/\d+|vfio\/\d+)$/;

const isDrm = ({ leaves }: DevicePath): boolean => leaves[0]?.entry.major === DRM_MAJOR;

/** What is likely to break an application although the device is delivered. It is also logged. */
export function warningsFor({ hardware }: ResourceSnapshot): string[] {
  const gpus = hardware.filter(({ parts }) => parts.some(isDrm));
  const renamed = gpus.flatMap(({ parts }) =>
    parts.filter((part) => isDrm(part) && ![part.path, part.target].includes(part.containerPath))
  );
  return renamed.map(({ target, containerPath }) =>
    `${target} is renamed to ${containerPath}, but VA-API and libdrm reopen the kernel's own ` +
    'name; use containerPath: "{target}"'
  );
}

/** What a person setting up pods for this resource should know. */
export function adviceFor(survey: ResourceSnapshot): string[] {
  const { spec, hardware } = survey;
  const parts = hardware.flatMap(({ parts }) => parts);
  const advice = [...warningsFor(survey), ...accessAdvice(spec, parts.flatMap((p) => p.leaves))];
  const numbered = parts.find(({ path }) => KERNEL_NUMBERED.test(path));
  if (numbered && ["path", "bundle", "groups"].includes(spec.source.kind)) {
    const kind = numbered.path.startsWith("/dev/vfio/") ? "vfio" : "usb";
    advice.push(
      `The kernel numbers ${numbered.path} in order of arrival, so after a replug or reboot it ` +
        `may be other hardware. Select it with ${kind}, as nodeplug scan shows`,
    );
  }
  if (spec.source.kind === "usb" && !spec.cdi && hardware.length > 0) {
    const only = hardware.some(({ parts }) => parts.length === 1);
    advice.push(
      `${only ? "A program that uses libusb" : "If the program uses libusb, it"} needs cdi: true ` +
        "to find the device after a replug, since the bus node's path changes",
    );
  }
  if (spec.cdi) {
    advice.push("A container runtime with CDI turned off starts pods without the device");
  }
  return advice;
}

function accessAdvice({ cdi }: ResourceSpec, leaves: readonly HostNode[]): string[] {
  if (cdi?.uid !== undefined) return [];
  const closed = leaves.map(({ path, entry }) => ({
    path,
    ...entry,
    mode: cdi?.mode ?? entry.mode,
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
    advice.push(`Only root can open ${rootOnly.path}; a non-root pod needs cdi and owner`);
  }
  return advice;
}
