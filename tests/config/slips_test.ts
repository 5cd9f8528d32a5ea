import assert from "node:assert/strict";
import { test } from "node:test";
import { load } from "../support/rig.ts";

const read = (keys) => load(`domain: t.io\nresources:\n  r: { ${keys} }`, { anyNode: true });

test("a value that cannot do what was meant still loads, with one warning at its position", () => {
  // "→" marks where the warning must point.
  const cases = {
    'path: /dev/a, onNodes: [a, →"model=r640"]': /looks like a label.*nodeSelector/,
    'path: /dev/a, onNodes: →"model: r640"': /looks like a label/,
    'path: /dev/a, onNodes: →"a,b"': /matches no node.*write a list/,
    "path: /dev/a, onNodes: →gpu_node": /matches no node/,
    "path: /dev/a, onNodes: →worker-.*": /matches no node/,
    'path: /dev/a, onNodes: →"!role=master"': /looks like a label/,
    'path: /dev/a, onNodes: →"^lab"': /regular expression/,
    'path: /dev/a, onNodes: →"lab-[10-12]"': /a glob cannot count/,
    "path: /dev/a, onNodes: →$(NODE_NAME)": /nothing fills in "\$\(NODE_NAME\)"/,
    'pci: { physfn: →"ens1f0#0-3" }': /no range of virtual functions.*address or exclude/,
    'vfio: { physfn: [ens1f0, →"ens1f1#0,2"] }': /no range of virtual functions/,
    'pci: { vendor: 1 }, exclude: { netdev: →"eth0#1" }': /no range/,
    'pci: { netdev: →"eth0,eth1" }': /not the name of a network interface/,
    'pci: { netdev: →"eth0@if5" }': /not the name of a network interface/,
    'pci: { netdev: →"0000:41:00.0" }': /not the name of a network interface/,
    'pci: { address: →"41:20.0" }': /at most 1f/,
    'vfio: { physfn: →"0000:41:31.*" }': /at most 1f/,
    'pci: { driver: →"i915,xe" }': /taken whole for one name/,
    'pci: { driver: →"i915|xe" }': /regular expression/,
    "pci: { driver: →amdgpu.ko }": /without \.ko/,
    'sysfs: { subsystem: →"tty,block" }': /taken whole/,
    'sysfs: { name: →"sd[z-a]" }': /runs backwards; write \[a-z\]/,
    "sysfs: { attributes: { →ID_SERIAL: A } }": /a property of udev's/,
    "sysfs: { attributes: { →driver: sr } }": /own key driver/,
    "sysfs: { subsystem: pci, attributes: { →uevent: A } }": /never read/,
    "sysfs: { subsystem: tty, attributes: { →idVendor: 0403 } }": /select it with usb/,
    'sysfs: { attributes: { model: →".*SSD" } }': /regular expression/,
    'usb: { serial: →"{serial}" }': /nothing fills in "\{serial\}"/,
    'usb: { serial: →"${SERIAL}" }': /nothing fills in "\$\{SERIAL\}"/,
    "usb: { serial: →'FT\\d+' }": /regular expression/,
    "usb: { port: →001-004 }": /ports count from 1/,
    'usb: { port: →"00:14.0-usbv2-1" }': /in full and in lower case/,
    'hub: { port: →"0000:0A:00.0-usbv2-1" }': /in full and in lower case/,
    "usb: { interface: →09/00 }": /use hub/,
    'usb: { vendor: 1 }, nodes: →"tty,bus"': /taken whole/,
    'usb: { vendor: 1 }, containerPath: { →"tty{index}": /dev/a }': /nothing fills in/,
    'usb: { vendor: 1 }, containerPath: { tty: →"/dev/s${index}" }': /nothing fills in/,
    "usb: { vendor: 1, product: 2 }, →exclude: { vendor: 1 }": /leaves out all/,
    "path: /dev/sda, →exclude: /dev/sd*": /leaves out all/,
    'path: →"/dev/video{index}"': /nothing fills in/,
    'path: →"/dev/video{0..3}"': /cannot count/,
    'path: [/dev/a, { path: →"/dev/ttyUSB[0-9]+" }]': /regular expression/,
    "path: /dev/sd*, exclude: →/dev/sda.*": /only names with a dot/,
    "path: →/dev/a:/dev/b:rw": /taken whole for one path/,
    'bundle: [→"/dev/a /dev/b"]': /taken whole for one path/,
    "path: →/sys/class/gpio": /use mounts/,
    "path: /dev/a*, containerPath: →/dev/b*": /its wildcard stays/,
    'path: /dev/a, with: [→"/dev/{name}"]': /nothing fills in/,
    'path: /dev/a, mounts: [→"/var/lib/{serial}"]': /same for each device/,
    'path: /dev/a, mounts: [{ path: /a, containerPath: →"/b/{index}" }]': /same for each device/,
    "path: /dev/a, mounts: [→/usr/lib/libcuda.so*]": /its wildcard stays/,
    "path: /dev/a, mounts: [→/a:/b:ro]": /taken whole for one path/,
    'path: /dev/a, env: { S: →"{serial}" }': /nothing fills in "\{serial\}".*NODEPLUG_T_IO_R$/,
    'path: /dev/a, env: { S: →"/dev/s{index}" }': /nothing fills in "\{index\}"/,
    "path: /dev/a, env: { S: →$(NODE_NAME) }": /the pod's own env/,
    'path: /dev/a, env: { PATH: →"$PATH:/opt" }': /nothing fills in "\$PATH"/,
    'path: /dev/a, env: { S: →"{{ .Values.s }}" }': /nothing fills in/,
  };
  for (const [marked, message] of Object.entries(cases)) {
    const { resources, warnings } = read(marked.replace("→", ""));
    assert.deepEqual([resources.length, warnings.length], [1, 1], `${marked} ${warnings}`);
    assert.match(warnings[0], message, marked);
    assert.ok(warnings[0].startsWith(`c.yaml:3:${marked.indexOf("→") + 8}: `), warnings[0]);
  }
});

test("sound values that look like those slips get no warning", () => {
  const cases = [
    'path: /dev/a, onNodes: [Lab-*, "*.example.com", "n[0-9]", "n[!a]?", 10.0.0.1, "*"]',
    'pci: { physfn: [ens1f0, "ens*", "0000:41:1f.0", "41:*", "41:[01]?.0"], netdev: eth0.100 }',
    'pci: { driver: [snd_hda_intel, "mlx5_*"], address: "10000:e1:00.*" }',
    'sysfs: { driver: "qcom,geni", name: "0:0:0:0", attributes: { wwid: ["eui.*", "t10.*"] } }',
    "sysfs: { subsystem: usb, attributes: { idVendor: 0403 } }",
    'usb: { name: ["Acme, Inc.*", "C++ (v2)"], serial: ["A#1", "a=b", \'\\^A\\$\'] }',
    'usb: { port: [1-10.2, "3.1", "0000:0a:00.0-usbv2-10", "xhci-hcd.0-usbv3-1", "1-*"] }',
    "hub: { interface: 09 }",
    "usb: { vendor: 1 }, exclude: { vendor: 1, product: 2 }",
    'path: [/dev/spidev0.*, /dev/disk/by-id/nvme-eui.*, "/dev/tty[0-35-7]"], exclude: /dev/tty0',
    'path: "/dev/serial/by-path/pci-0000:00:14.0-usb-0:1:1.0-port0", containerPath: "/dev/{name}{index}"',
    "path: /dev/a, mounts: [/sys/class/gpio, /sys/bus/pci/devices/0000:00:02.0/config]",
    `path: /dev/a, env: { J: '{"a":{"b":1}}', F: "{level}: {message}", N: $GPGGA, P: "5$" }`,
  ];
  for (const keys of cases) assert.deepEqual(read(keys).warnings, [], keys);
});

test("a resource for other nodes is warned of too, since a slip in onNodes is why it is skipped", () => {
  const text = 'domain: t.io\nresources:\n  r: { path: /dev/a, onNodes: "model=r640" }';
  const { skipped, warnings } = load(text, { env: { NODE_NAME: "a" } });
  assert.deepEqual([skipped.length, warnings.length], [1, 1]);
});
