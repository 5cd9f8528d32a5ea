import { test } from "node:test";
import { OneThingEach } from "../support/one_thing_each.ts";
import { playHistories } from "../support/play.ts";
import { DISKS, DRIVES, INPUTS, Server, VOLUMES } from "../support/server.ts";
import { overlap } from "../support/things.ts";

const block = (more) => `sysfs: { subsystem: block, ${more} }`;
const input = (name) =>
  `sysfs: { subsystem: input, name: "event*", attributes: { name: ${name} } }`;

/** NVMe drives whose one EUI moves between them, and virtual input devices that swap numbers. */
class DrivesAndPads extends OneThingEach {
  world = new Server(["left", "right", "sound", "pad", "keyboard", "wheel"]);
  names = [...Object.keys(DRIVES), ...Object.keys(INPUTS)];
  pairs = ["left right", "pad keyboard", "left right", "pad wheel", "left sound", "pad pad2"];
  otherInstallation = { "other.io/generic": "path: /dev/ng*" };
  configs = [
    { drive: block("attributes: { wwid: eui.1 }"), pad: input("Pad") },
    { drive: `${block('name: "nvme*"')}, dra: true`, pad: `${input("Pad")}, dra: true` },
    { link: "path: /dev/disk/by-id/nvme-eui.*", pad: `${input("[Pad, Wheel]")}, cdi: true` },
    { node: "path: /dev/nvme?n1", controller: "path: /dev/nvme?", wheel: input("Wheel") },
    { controller: "sysfs: { subsystem: nvme }", pad: input("[Pad, Wheel]") },
    { drive: `${block("attributes: { wwid: eui.* }")}, cdi: true`, keys: input("Keyboard") },
  ];

  slotOf(thing) {
    return this.world.slotOf(thing);
  }
}

const WHOLE = block('name: "sd?"'), PARTITION = block('name: "sd??"');
const VOLUME = block('name: "dm-*"');

/** Disks with sg files, partitions and volumes, which are made and removed under their holders. */
class Stacks extends DrivesAndPads {
  world = new Server([...DISKS, "home", "logs", "secret"]);
  names = [...DISKS, ...Object.keys(VOLUMES)];
  pairs = ["one two", "home logs", "two three", "logs secret", "logs stripe", "home logs"];
  otherInstallation = { "other.io/sg": "path: /dev/sg*" };
  configs = [
    { volume: VOLUME, disk: WHOLE },
    { disk: "path: /dev/sd?", sg: "path: /dev/sg*", volume: "path: /dev/mapper/*" },
    { part: `${PARTITION}, dra: true`, volume: VOLUME, sg: "sysfs: { subsystem: scsi_generic }" },
    { volume: `${VOLUME}, dra: true`, part: "path: /dev/sd??", disk: `${WHOLE}, cdi: true` },
    {
      sg: "sysfs: { subsystem: scsi_generic }",
      disk: `${WHOLE}, dra: true`,
      dm: "path: /dev/dm-*",
    },
    { dm: "path: /dev/dm-*, cdi: true", part: PARTITION },
  ];

  constructor() {
    super();
    this.events.partition = (n) => this.world.togglePartition(DISKS[n % 3], n < 3 ? 1 : 2);
    this.events.build = (n) => this.world.plug(Object.keys(VOLUMES)[n % 4], 0);
  }

  countDrawn(pod) {
    const volumes = this.world.files().filter(({ thing }) => thing.name in VOLUMES);
    const isStacked = volumes.some((volume) =>
      pod.granted.some((node) => node.thing.name !== volume.thing.name && overlap(node, volume))
    );
    if (isStacked) this.count("stacked");
  }
}

const EVENTS = "plug plug plug unplug move swap swap trickle trickle usurp usurp";

test("nor does any history with a wwid that moves and virtual devices that swap numbers", (t) =>
  playHistories(t, DrivesAndPads, EVENTS, ["stale", "claimed", "movedWwid", "swappedVirtual"]));

test("nor does any history with disks, their sg files, partitions and volumes", (t) =>
  playHistories(t, Stacks, `${EVENTS} partition partition build build`, [
    "stale",
    "claimed",
    "stacked",
  ]));
