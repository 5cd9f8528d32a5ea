// The first part of the demo: two USB sticks swap their device numbers, and each pod keeps its own.
// The real daemon runs on a node of the test kit, which is all in memory, and every line about a
// device or a pod is read back from there.

import { noticesIn } from "../report/notices.ts";
import { noticeLines } from "../terminal/notices_text.ts";
import { table } from "../terminal/table.ts";
import { MemoryNode } from "../testing/node.ts";
import type { NodePod } from "../testing/types.ts";
import { heading, room, say, show, showDevices } from "./demo_text.ts";

const STICKS = {
  zigbee: { vendor: "10c4", product: "ea60", serial: "6a1f3c", name: "Zigbee Dongle" },
  zwave: { vendor: "10c4", product: "ea60", serial: "d94b07", name: "Z-Wave Stick" },
};
/** Where each pod finds its stick. */
const IN_POD = "/dev/stick";
/** Long enough on the made-up clock for a stick that has been plugged in to settle. */
const SETTLE_MS = 3000;

/** Shows two sticks swap their numbers and their ports, and each pod keep its own. */
export async function showSwap(): Promise<void> {
  const resources = Object.entries(STICKS).map(([name, { serial }]) =>
    [name, { usb: { serial }, nodes: ["tty"], containerPath: { tty: IN_POD } }] as const
  );
  const node = await MemoryNode.start(
    { domain: "example.com", resources: Object.fromEntries(resources) },
    { events: false },
  );
  try {
    await play(node);
  } finally {
    await node.stop();
  }
}

async function play(node: MemoryNode): Promise<void> {
  const explain = async () => (await node.clock.advance(SETTLE_MS), await node.plugin.explain());
  const zigbee = node.plugUsb(STICKS.zigbee), zwave = node.plugUsb(STICKS.zwave);
  const names = new Map([[zigbee, STICKS.zigbee.name], [zwave, STICKS.zwave.name]]);

  heading("1. Two sticks and two pods");
  say(
    "This host is made up: its sticks, its kubelet and its pods are in memory. The daemon is the real one. Each pod has asked for one stick.",
  );
  const pods = [
    await node.admit({ zigbee: 1 }, { name: "lights" }),
    await node.admit({ zwave: 1 }, { name: "locks" }),
  ];
  const firstFiles = new Map(pods.map((pod) => [pod, pod.main?.devices[IN_POD] ?? ""]));
  showDevices(await explain());

  heading("2. Someone pulls them out");
  say('"nodeplug explain" says what is missing, and for whom. Here is the first of the two.');
  zigbee.unplug();
  zwave.unplug();
  const [notice] = noticesIn([{ node: undefined, answer: await explain() }]);
  if (notice) show(noticeLines(notice, room()).slice(0, -1));

  heading("3. They go back in the other way round");
  say("The kernel numbers sticks as they arrive, so the two have swapped their names.");
  const ports = [zigbee.place, zwave.place];
  zwave.plug(ports[0]);
  zigbee.plug(ports[1]);
  showDevices(await explain());

  heading("4. The containers restart, and each pod has its own stick");
  for (const pod of pods) await pod.restart();
  const opened = ({ main }: NodePod): string =>
    main?.hardware.map((stick) => names.get(stick)).join(", ") ?? "nothing";
  const atFirstFile = (pod: NodePod): string | undefined => {
    const file = firstFiles.get(pod) ?? "";
    return [...names].filter(([{ files }]) => files.includes(file))
      .map(([, name]) => `${name}, at ${file}`)[0];
  };
  show(table(pods, [
    { title: "POD", text: ({ name }) => name },
    {
      title: "WITH NODEPLUG",
      text: (pod) => `${opened(pod)}, at ${IN_POD}`,
      colour: () => "green",
    },
    { title: "WITH A PLAIN PATH", text: atFirstFile, colour: () => "red" },
  ], room()));
}
