// The table that `devices` prints, for one node or for a cluster.

import { basename } from "../core/paths.ts";
import { podsOf } from "../report/phrases.ts";
import type { NodeHardware } from "../report/answers.ts";
import type { Colour } from "./paint.ts";
import { type Column, table } from "./table.ts";

/** A line of the table. With `--all` it may be of hardware that no resource offers. */
export interface Line extends Omit<NodeHardware, "resource" | "state"> {
  readonly resource: string | undefined;
  readonly state: NodeHardware["state"] | "not offered";
}

/** The colour of each state, wherever it is shown. */
export const STATE_COLOURS: Readonly<Record<string, Colour | undefined>> = {
  "free": "green",
  "away": "red",
  "withheld": "yellow",
  "not offered": "dim",
};

const NODE: Column<Line> = { title: "NODE", text: ({ node }) => node };

const COLUMNS: readonly Column<Line>[] = [
  {
    title: "RESOURCE",
    text: ({ resource }) => resource,
    brief: { text: ({ resource }) => resource && basename(resource) },
  },
  {
    title: "MODEL",
    cut: "end",
    text: ({ label }) => label,
    brief: { text: ({ label }) => label?.replace(/ \([^()]*\)$| in IOMMU group \d+$/, "") },
  },
  {
    title: "SERIAL/ADDRESS",
    text: ({ serial, address }) => serial ?? address,
    brief: { title: "SERIAL" },
  },
  {
    title: "WHERE",
    isSpare: true,
    text: (line) => where(line, line.files[0], line.port),
    brief: { text: (line) => where(line, briefly(line), undefined) },
  },
  {
    title: "STATE",
    text: ({ state, shares, held }) =>
      shares > 1 && held > 0 ? `${state} ${held}/${shares}` : state,
    brief: { text: ({ state }) => state },
    colour: ({ state }) => STATE_COLOURS[state],
    cut: "never",
  },
  {
    title: "POD",
    text: ({ holders }) => firstOf(podsOf(holders)),
    brief: { text: ({ holders }) => firstOf(podsOf(holders).map(basename)) },
  },
];

/** The lines of the table, in at most `room` columns if that can be done. */
export function hardwareTable(lines: readonly Line[], room?: number): string[] {
  const isCluster = lines.some(({ node }) => node !== undefined);
  return table(lines, isCluster ? [NODE, ...COLUMNS] : COLUMNS, room);
}

/**
 * Where it is now. The device file of one that is away may be another's by now, so its port is
 * given.
 */
function where(line: Line, file: string | undefined, port: string | undefined): string {
  if (line.nowOn) return `on ${line.nowOn}`;
  if (line.state === "away") return `was ${port ?? file ?? line.id}`;
  return file && port ? `${file} in ${port}` : file ?? port ?? line.id;
}

/** Such as "ttyUSB0", or "port 1.4" for a USB device whose only file is in /dev/bus/usb. */
function briefly({ files: [file], port, state }: Line): string | undefined {
  const hasOwnFile = file && state !== "away" && !file.startsWith("/dev/bus/usb/");
  return port && !hasOwnFile ? `port ${port.replace(/^.*-/, "")}` : file?.replace(/^\/dev\//, "");
}

function firstOf([first, ...more]: readonly string[]): string | undefined {
  return more.length > 0 ? `${first} +${more.length}` : first;
}
