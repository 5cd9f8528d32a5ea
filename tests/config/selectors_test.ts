import assert from "node:assert/strict";
import { test } from "node:test";
import { config } from "../support/rig.ts";

const sourceOf = (keys) => config({ r: keys }).resources[0].source;

test("selector values mean the same however they are spelled", () => {
  const alike = [
    ["pci: { vendor: 0x10DE, class: 0x03 }", 'pci: [{ vendor: [10de], class: "03*" }]'],
    ['pci: { address: "4B:00.*" }', 'pci: { address: ["0000:4b:00.*"] }'],
    ["usb: { interface: FF/42 }", 'usb: { interface: "ff/42/*" }'],
    ["usb: { interface: 3/1/1 }", "usb: { interface: 03/01/01 }"],
    ["usb: { vendor: 1 }, nodes: /dev/ttyUSB*", 'usb: { vendor: "0001" }, nodes: ["ttyUSB*"]'],
    ["usb: { vendor: 1 }, exclude: []", "usb: { vendor: 1 }"],
    ["vfio: { vendor: 1 }, nodes: [/dev/vfio/devices/*]", "vfio: { vendor: 1 }, nodes: iommufd"],
  ];
  for (const [a, b] of alike) assert.deepEqual(sourceOf(a), sourceOf(b), a);
});

test("what can never match, or does not suit its kind, is the one error and has its position", () => {
  // "^" marks where the error must point.
  const cases = {
    "usb: { ^vendr: 0403 }": /Unknown key "vendr"; did you mean "vendor"/,
    "usb: { ^driver: ftdi_sio }": /Unknown key "driver"/,
    "vfio: { ^netdev: eth0 }": /Unknown key "netdev"/,
    "pci: ^{}": /an empty selector/,
    "pci: { vendor: ^[] }": /the list is empty/,
    "pci: { vendor: [10de, ^intel] }": /four hex digits/,
    "pci: { vendor: ^10g* }": /four hex digits/,
    'pci: { vendor: ^"10?" }': /four hex digits/,
    'pci: { class: ^"030" }': /two, four or six/,
    'pci: { address: ^"41:00.8*" }': /a PCI address/,
    "pci: { driver: ^vfio-pci }": /with vfio, not pci/,
    'pci: { driver: ^"{i915,xe}" }': /no braces; use a list/,
    'pci: { driver: ^"i9[15" }': /unfinished/,
    "pci: { netdev: ^a-name-that-is-too-long }": /at most 15/,
    "usb: { interface: ^ff/42/01/00 }": /class\/subclass\/protocol/,
    "sysfs: { name: ^/dev/sda }": /with no slash/,
    "sysfs: { attributes: ^{} }": /the mapping is empty/,
    "sysfs: { attributes: { ^../x: y } }": /is not an attribute's name/,
    "usb: { vendor: 1 }, exclude: [{ ^address: 00:01.0 }]": /Unknown key "address"/,
    "usb: { vendor: 1 }, exclude: [^/dev/ttyUSB0]": /expected a mapping/,
    "path: /dev/a, exclude: [^{ serial: A }]": /an absolute path/,
    "bundle: /dev/a, ^exclude: [/dev/b]": /exclude is for .*, not for bundle/,
    "path: /dev/a, ^nodes: [tty]": /nodes is for .*, not for path/,
    "pci: { vendor: 1 }, ^identity: port": /identity is for usb and hub/,
    "hub: { vendor: 1 }, identity: ^serial": /named by its port/,
    "usb: { vendor: 1 }, nodes: ^[]": /the list is empty/,
    "usb: { vendor: 1 }, nodes: [bus, ^ttty]": /did you mean "tty"/,
    "usb: { vendor: 1 }, containerPath: { ^vidoe: /dev/v }": /did you mean "video"/,
    "usb: { vendor: 1 }, nodes: [^p1-bus]": /a role for hub, not for usb/,
    "hub: { vendor: 1 }, nodes: [^if0-tty0]": /begins with its port/,
    "hub: { vendor: 1 }, nodes: [^p1-tty]": /is no role/,
    "usb: { vendor: 1 }, nodes: [^if0-tty]": /is no role/,
    "usb: { vendor: 1 }, nodes: [bus], containerPath: { ^tty: /dev/a }": /nodes leaves out tty/,
    'usb: { name: ^"{a,b}*" }': /no braces/,
    "vfio: { vendor: 1 }, nodes: [^tty]": /expected group or iommufd/,
    "sysfs: { name: a }, containerPath: ^/dev/a":
      /several device files; write \{ "\*": "\/dev\/a" \}/,
  };
  for (const [marked, message] of Object.entries(cases)) {
    assert.throws(() => sourceOf(marked.replace("^", "")), ({ message: text }) => {
      assert.match(text, message);
      assert.match(
        text,
        new RegExp(`^c.yaml:3:${marked.indexOf("^") + 8}: .*$`),
        `${marked} ${text}`,
      );
      return true;
    });
  }
});
