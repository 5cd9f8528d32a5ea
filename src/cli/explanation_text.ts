import type { ExplainedDevice, ExplainedResource, Explanation } from "../explain/explanation.ts";
import type { Obstacles } from "../follow/dry_run.ts";
import type { Holder } from "../model/holder.ts";
import { STALE } from "../model/stale.ts";
import { paint } from "./output.ts";

const STATES = {
  blocked: "Its socket cannot be made",
  standby: "Another instance serves it, and this one stands by",
  waiting: "It is not registered",
} as const;

/** The text in pieces, so that a large host's is never all in memory at once. */
export function* render(explanation: Explanation): Generator<string[]> {
  const {
    resources,
    skipped,
    warnings,
    stranded,
    away,
    stale,
    others,
    apiProblems,
    // A daemon of an earlier release does not give these.
    claimProblems = [],
    holdersUnknown,
  } = explanation;
  // Another plugin's format keeps no ID listed for a device that is away.
  const isUntracked = ({ resource }: Holder): boolean =>
    resources.some(({ name, format }) => name === resource && format !== "nodeplug");
  if (warnings.length > 0) {
    yield [
      ...warnings.flatMap((text) => `Warning: ${text}`.split("\n")).map((line) =>
        paint(line, "yellow")
      ),
      "",
    ];
  }
  for (const resource of resources) yield* renderResource(resource);
  yield [
    ...skipped.map(({ name, reason }) => `${paint(name, "bold")} is not served: ${paint(reason)}`),
    ...apiProblems.map(({ reason }) => paint(`Cannot use the API server: ${reason}`, "red")),
    ...claimProblems.map(({ claim, reason }) => paint(`ResourceClaim ${claim}: ${reason}`, "red")),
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

function* renderResource(resource: ExplainedResource): Generator<string[]> {
  const { name, allocatable, capacity, devices, misses, advice, cdi, follow, dra, status } =
    resource;
  const width = devices.reduce((most, device) => Math.max(most, title(device).length), 0);
  const count = `${allocatable} of ${capacity} allocatable`;
  yield [
    `${paint(name, "bold")}  ${paint(count, allocatable > 0 ? "green" : "red")}`,
    ...status && status.state !== "registered"
      ? [
        row(
          "Kubelet",
          paint(`${STATES[status.state]}${status.reason ? `: ${status.reason}` : ""}`, "yellow"),
        ),
      ]
      : [],
    ...dra
      ? [
        ...rows("Class", dra.deviceClass),
        ...rows("Claim", dra.template),
        ...rows("In a pod", dra.inPod),
      ]
      : [row("In a pod", `resources: { limits: { ${name}: 1 } }`)],
  ];
  for (const device of devices) yield renderDevice(device, width, cdi);
  yield [
    ...misses.map(({ subject, reason }) => row("Miss", paint(`${subject}: ${reason}`, "yellow"))),
    ...follow ? renderFollow(follow) : [],
    ...advice.map((text) => row("Note", paint(text))),
    "",
  ];
}

function renderDevice(device: ExplainedDevice, width: number, cdi: boolean): string[] {
  const {
    health,
    reason,
    condition,
    numa,
    label,
    container: { nodes, mounts, env },
    udev,
    holders,
  } = device;
  const facts = [
    title(device).padEnd(width),
    paint(reason ? `${health}: ${reason}` : health, reason ? "red" : "green"),
    ...condition && !reason ? [paint(`Not ready for a new pod: ${condition}`, "yellow")] : [],
    ...typeof numa === "number" ? [`NUMA ${numa}`] : [],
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
    // From a running daemon, what is undefined arrives as null.
    ...(udev ?? []).flatMap(({ path, links, problem }) => [
      detail("udev", problem ? `${path} has no data: ${problem}` : `${path}, with its data`),
      ...links.map((link) => detail("link", `${link} to ${path}`)),
    ]),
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
      ...leftAlone.map((one) => {
        const state = one.isPartlyFollowed ? "is only partly followed" : "is left alone";
        return paint(`${who(one)} ${state}: ${one.reason}`, "yellow");
      }),
    ];
  return [...new Set(lines)].map((line) => row("Follow", line));
}

function title({ ids }: ExplainedDevice): string {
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
