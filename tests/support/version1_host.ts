import { morph, nodeTree, plugPci, plugUsb, usbDirectory } from "./fixtures.ts";

/**
 * Plugs in the hardware on which tests/fixtures/version1.json was recorded, and returns a function
 * that unplugs its sticks. `shift` gives them other numbers.
 */
export function version1Host(host, shift = 0) {
  const stick = (chain, keys) =>
    plugUsb(host, chain, { number: chain + 1 + shift, ttys: [chain + shift], ...keys });
  const unplugs = [
    stick(1, { serial: "A" }),
    stick(2, { serial: "B" }),
    stick(3, { vendor: "10c4" }),
    stick(4, { vendor: "10c4" }),
    stick(5, { vendor: "0582", ttys: [] }),
  ];
  const card = 1 + shift, midi = `${usbDirectory(5)}/1-5:1.0/sound/card${card}/midi${card}`;
  host.link(`${midi}/subsystem`, "/sys/class/sound");
  morph(host, {}, nodeTree(midi, `/dev/midi${card}`, 14, card * 16 + 2));
  plugPci(host, "0000:01:00.0", { group: 1 });
  host.plug("/dev/owned", { type: "char", major: 60, minor: 0 });
  host.plug("/dev/plain", { type: "char", major: 60, minor: 1 });
  return () => unplugs.forEach((unplug) => unplug());
}
