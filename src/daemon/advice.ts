import type { HostNode } from "../core/host_node.ts";
import type { DevicePath, Hardware } from "../model/hardware.ts";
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

/** What a person setting up pods for this resource should know. */
export function adviceFor(spec: ResourceSpec, hardware: readonly Hardware[]): string[] {
  const paths = hardware.flatMap(({ paths }) => paths);
  const advice = [...warningsFor(hardware), ...accessAdvice(spec, paths.flatMap((p) => p.nodes))];
  const numbered = hardware.filter(({ attributes }) => !attributes).flatMap(({ paths }) => paths)
    .find(({ path }) => KERNEL_NUMBERED.test(path));
  if (numbered) {
    const kind = numbered.path.startsWith("/dev/vfio/") ? "vfio" : "usb";
    advice.push(
      `The kernel numbers ${numbered.path} in order of arrival, so after a replug or reboot it ` +
        `may be other hardware. Select it with ${kind}, as nodeplug scan shows`,
    );
  }
  if (spec.cdi === "only") {
    advice.push("A container runtime with CDI turned off starts pods without the device");
  } else if (spec.ownership) {
    advice.push("owner and mode apply only where the container runtime has CDI turned on");
  } else if (!spec.cdi && paths.some(({ moves }) => moves)) {
    advice.push(
      "With cdi: false, a program that uses libusb does not find the device after a replug",
    );
  }
  return advice;
}

function accessAdvice({ ownership }: ResourceSpec, nodes: readonly HostNode[]): string[] {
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
    advice.push(`Only root can open ${rootOnly.path}; a non-root pod needs owner or mode`);
  }
  return advice;
}
