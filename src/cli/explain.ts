import type { Holder } from "../model/grant.ts";
import { silentLogger } from "../core/logger.ts";
import * as daemon from "../daemon/explanation.ts";
import { STALE } from "../inventory/stale.ts";
import type { Obstacles } from "../follow/dry_run.ts";
import { parseAddress } from "./probes.ts";
import type { Command } from "./command.ts";
import { keepHeapSmall } from "./heap.ts";
import { createLogger, paint, print, printJson } from "./output.ts";
import { DAEMON_FLAGS, daemonOptions, readSetup, withSettings } from "./setup.ts";

const FLAGS = { ...DAEMON_FLAGS, json: { help: "Prints JSON" } } as const;

export const explain: Command<typeof FLAGS> = {
  usage: "explain [FLAGS]",
  about: "Shows what serve would offer with the same flags, what it would not, and why.\n" +
    "It changes nothing.",
  flags: FLAGS,
  async run({ flags }) {
    keepHeapSmall(); // Under kubectl exec it shares the daemon's memory limit.
    const { config } = await readSetup(flags);
    const settled = withSettings(flags, config), options = daemonOptions(settled, silentLogger);
    // What serve would refuse is refused here too.
    createLogger(settled["log-level"]);
    if (settled.listen) parseAddress(settled.listen);
    const explanation = await daemon.explain(config, options);
    if (flags.json) printJson(explanation);
    else for (const lines of render(explanation)) if (lines.length > 0) print(lines.join("\n"));
    return 0;
  },
};

/** The text in pieces, so that a large host's is never all in memory at once. */
function* render(explanation: daemon.Explanation): Generator<string[]> {
  const {
    resources,
    skipped,
    warnings,
    stranded,
    away,
    stale,
    others,
    apiProblems,
    holdersUnknown,
  } = explanation;
  // Another plugin's format keeps no ID listed for a device that is away.
  const isUntracked = ({ resource }: Holder): boolean =>
    resources.some(({ name, format }) => name === resource && format !== "nodeplug");
  if (warnings.length > 0) {
    yield [...warnings.map((text) => paint(`Warning: ${text}`, "yellow")), ""];
  }
  for (const resource of resources) yield renderResource(resource);
  yield [
    ...skipped.map(({ name, reason }) => `${paint(name, "bold")} is not served: ${paint(reason)}`),
    ...apiProblems.map(({ reason }) => paint(`Cannot use the API server: ${reason}`, "red")),
    ...stranded.map((holder) =>
      paint(
        `${who(holder)} holds ${holder.id} of ${holder.resource}, which this config would no ` +
          `longer offer${isUntracked(holder) ? ", unless it is only unplugged" : ""}`,
        "red",
      )
    ),
    ...away.map((holder) =>
      paint(
        `${who(holder)} holds ${holder.id} of ${holder.resource}, whose device is away`,
        "yellow",
      )
    ),
    ...stale.map((holder) =>
      paint(`${who(holder)} holds ${holder.id} of ${holder.resource}, and ${STALE}`, "red")
    ),
    ...others.map((holder) =>
      paint(
        `${who(holder)} holds ${holder.id} of ${holder.resource}, which is not in this config`,
        "dim",
      )
    ),
    ...holdersUnknown ? [paint(`Holders are not shown: ${holdersUnknown}`, "dim")] : [],
  ];
}

function renderResource(resource: daemon.ExplainedResource): string[] {
  const { name, allocatable, capacity, devices, misses, advice, cdi, follow, dra } = resource;
  const width = devices.reduce((most, device) => Math.max(most, title(device).length), 0);
  const count = `${allocatable} of ${capacity} allocatable`;
  return [
    `${paint(name, "bold")}  ${paint(count, allocatable > 0 ? "green" : "red")}`,
    ...dra
      ? [
        ...rows("Class", dra.deviceClass),
        ...rows("Claim", dra.template),
        ...rows("In a pod", dra.inPod),
      ]
      : [row("In a pod", `resources: { limits: { ${name}: 1 } }`)],
    ...devices.flatMap((device) => renderDevice(device, width, cdi)),
    ...misses.map(({ subject, reason }) => row("Miss", paint(`${subject}: ${reason}`, "yellow"))),
    ...follow ? renderFollow(follow) : [],
    ...advice.map((text) => row("Note", paint(text))),
    "",
  ];
}

function renderDevice(device: daemon.ExplainedDevice, width: number, cdi: boolean): string[] {
  const { health, reason, numa, label, container: { nodes, mounts, env }, holders } = device;
  const facts = [
    title(device).padEnd(width),
    paint(reason ? `${health}: ${reason}` : health, reason ? "red" : "green"),
    ...numa === undefined ? [] : [`NUMA ${numa}`],
    ...label ? [paint(label)] : [],
  ];
  const detail = (kind: string, text: string): string =>
    row("", `  ${kind.padEnd(6)} ${paint(text)}`);
  const from = (inside: string, host: string): string => inside === host ? "" : ` from ${host}`;
  return [
    row("Device", facts.join("  ")),
    ...nodes.map(({ containerPath: inside, target, permissions, kind, role }) => {
      const notes = [kind && `kind ${kind}`, role && `role ${role}`, cdi && "by CDI"];
      const where = `${inside} (${permissions})${from(inside, target)}`;
      return detail("node", [where, ...notes].filter((part) => part).join(", "));
    }),
    ...mounts.map(({ containerPath: inside, path, readOnly }) =>
      detail("mount", `${inside} (${readOnly ? "ro" : "rw"})${from(inside, path)}`)
    ),
    ...Object.entries(env).map(([name, value]) => detail("env", `${name}=${value}`)),
    ...holders.map((holder) => detail("held", `by ${who(holder)}`)),
  ];
}

function renderFollow({ problem, leftAlone }: Obstacles): string[] {
  const lines = problem
    ? [paint(`A replug reaches a container only at its next start: ${problem}`, "yellow")]
    : [
      "A replug reaches running containers",
      ...leftAlone.map((one) => paint(`${who(one)} is left alone: ${one.reason}`, "yellow")),
    ];
  return [...new Set(lines)].map((line) => row("Follow", line));
}

function title({ ids }: daemon.ExplainedDevice): string {
  return ids.length === 1 ? `${ids[0]}` : `${ids[0]} (${ids.length} shares)`;
}

function row(heading: string, text: string): string {
  return `  ${paint(heading.padEnd(9), "dim")}${text}`;
}

function rows(heading: string, text: string): string[] {
  return text.trimEnd().split("\n").map((line, i) => row(i === 0 ? heading : "", line));
}

function who({ namespace, pod, container }: Holder): string {
  return `pod ${namespace}/${pod} (container ${container})`;
}
