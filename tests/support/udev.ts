// A host's udevd in memory, and what a container sees of udev.
import { base64Encode } from "@bufbuild/protobuf/wire";
import { ContainerAllocateResponseSchema } from "../../gen/deviceplugin/v1beta1/api_pb.ts";
import { safeName } from "../../src/core/ids.ts";
import { encode } from "../../src/core/rpc.ts";
import { basename, dirname, normalize } from "../../src/core/paths.ts";
import { MemoryHost } from "../../testing.ts";
import { busNode, CONTROLLER, plugUsb, usbDirectory } from "./fixtures.ts";

export const DATA = "/run/udev/data";

/** A host on which udev runs, and has a record of the USB controller. */
export function udevHost() {
  const host = new MemoryHost();
  host.link(`${CONTROLLER}/subsystem`, "/sys/bus/pci");
  host.write(`${DATA}/+pci:${basename(CONTROLLER)}`, "I:1\nE:ID_PATH=pci\n");
  return host;
}

/** Does for one device file what udev does: its links first, and its record last. */
export function process(host, path, { links = [], lines = [] } = {}) {
  const { type, major, minor } = host.entry(path), record = `${DATA}/${type[0]}${major}:${minor}`;
  for (const link of links) host.link(`/dev/${link}`, path);
  host.write(record, [...links.map((link) => `S:${link}`), ...lines, ""].join("\n"));
  return () => [record, ...links.map((link) => `/dev/${link}`)].forEach((one) => host.unplug(one));
}

let addresses = 0;

/**
 * Plugs in a serial stick. udev sees to it at once, or else when `process` is called.
 *
 * @param options.links More links than the one in by-id.
 */
export function plugStick(host, serial, { port, tty, links = [], lines = [], isLate = false }) {
  const number = 2 + addresses++ % 120, directory = usbDirectory(port), face = `1-${port}:1.0`;
  host.link(`${directory}/subsystem`, "/sys/bus/usb");
  host.link(`${directory}/${face}/subsystem`, "/sys/bus/usb");
  host.link(`${directory}/${face}/ttyUSB${tty}/tty/ttyUSB${tty}/subsystem`, "/sys/class/tty");
  const unplug = plugUsb(host, port, { number, serial, ttys: [tty] });
  const undos = [];
  const stick = {
    busRecord: `c189:${number - 1}`,
    busPath: busNode(number),
    process() {
      const name = `E:ID_SERIAL_SHORT=${serial}`;
      undos.push(process(host, busNode(number), { lines: [name, "G:seat", "Q:seat"] }));
      host.write(`${DATA}/+usb:${face}`, `E:ID_OF=${serial}\n`);
      undos.push(() => host.unplug(`${DATA}/+usb:${face}`));
      const all = [`serial/by-id/usb-${serial}`, ...links];
      undos.push(process(host, `/dev/ttyUSB${tty}`, { links: all, lines: [name, ...lines] }));
    },
    /** With `isLate`, udev has yet to remove its records. */
    unplug({ isLate = false } = {}) {
      unplug();
      if (!isLate) undos.forEach((undo) => undo());
    },
  };
  if (!isLate) stick.process();
  return stick;
}

/** The mounts of a pod's container by their paths there. As in the kubelet, a path has only one. */
export function mountsOf(rig, pod, { cdi = true } = {}) {
  const viaCdi = (cdi ? pod.cdi : []).flatMap((name) => rig.cdi(name)?.mounts ?? [])
    .map(({ hostPath, containerPath, options }) => (
      { path: hostPath, containerPath, readOnly: options.includes("ro") }
    ));
  return new Map([...pod.mounts ?? [], ...viaCdi].map((mount) => [mount.containerPath, mount]));
}

/** What a container has of udev: the text of each record, and where each real link leads. */
export function udevIn(rig, pod, runtime) {
  const { host } = rig,
    mounts = mountsOf(rig, pod, runtime),
    data = `${mounts.get("/run/udev").path}/data`;
  const links = [...mounts.values()].filter(({ containerPath }) =>
    containerPath.startsWith("/dev/")
  )
    .flatMap(({ path, containerPath }) =>
      host.list(path).map((name) => {
        const link = `${containerPath}/${name}`, { target } = host.entry(`${path}/${name}`);
        return [link, normalize(`${dirname(link)}/${target}`)];
      })
    );
  return {
    records: Object.fromEntries(host.list(data).map((id) => [id, host.read(`${data}/${id}`)])),
    links: Object.fromEntries(links),
  };
}

/** The serial that a program finds for each tty by asking udev, with the host's file that it would open. */
export function ttysIn(rig, pod) {
  const inside = rig.inside(pod);
  return Object.fromEntries(
    Object.entries(udevIn(rig, pod).records).filter(([id]) => id.startsWith("c188:"))
      .map(([id, text]) => [/SHORT=(.*)/.exec(text)[1], inside[`/dev/ttyUSB${id.slice(5)}`]]),
  );
}

/** Has the rig's next checkpoint say which of a pod's device files each of its resources gave. */
export function recordResponses(pod) {
  pod.AllocResp = (resource) => {
    const isOnly = Object.keys(pod.ids).length === 1;
    const devices = pod.nodes.filter(({ path }) => isOnly || path.includes(safeName(resource)));
    const cdiDevices = pod.cdi.map((name) => ({ name }));
    return base64Encode(encode(ContainerAllocateResponseSchema, { devices, cdiDevices }));
  };
}
