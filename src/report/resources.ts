// What a report says of each resource, after all that is wrong: a few lines, or every file and
// variable.

import { abridged, counted } from "../core/counting.ts";
import { groupBy } from "../core/values.ts";
import type { ExplainedDevice, ExplainedResource } from "../explain/explanation.ts";
import { type Fact, fact, howManyToShow, someFacts } from "./notice.ts";
import { containerOf, nameAndPlaceOf, nameOf, placeOf, whoHas } from "./phrases.ts";
import { type NodeHardware, total } from "./answers.ts";

const STATES = ["away", "withheld", "in use", "free"] as const;

/** Such as "1 free, 2 in use", or for shared hardware "98 shares free, 2 in use". */
export function tallyOf(hardware: readonly NodeHardware[]): string {
  const byState = groupBy(hardware, ({ state }) => state);
  const usable = [...byState.get("free") ?? [], ...byState.get("in use") ?? []];
  const isShared = hardware.some(({ shares }) => shares > 1);
  const free = total(usable, "free"), held = total(usable, "held");
  const parts = [
    free > 0 && `${isShared ? counted(free, "share") : free} free`,
    held > 0 && `${isShared && free === 0 ? counted(held, "share") : held} in use`,
    ...(["withheld", "away"] as const)
      .map((state) => byState.has(state) && `${byState.get(state)?.length} ${state}`),
  ];
  return parts.filter((part) => part).join(", ") || "no device";
}

/**
 * A line for each of the first few devices, with those in trouble first, and the notes on the
 * resource.
 */
export function inBrief(
  served: readonly ExplainedResource[],
  hardware: readonly NodeHardware[],
): Fact[] {
  const sorted = hardware.toSorted((a, b) => STATES.indexOf(a.state) - STATES.indexOf(b.state));
  const most = howManyToShow(sorted);
  const lines = sorted.map((one) =>
    nameAndPlaceOf(one) + (one.held > 0 ? `, held by ${whoHas(one)}` : "")
  );
  const states = sorted.slice(0, most).map(({ state }) => state);
  return [
    ...abridged(lines, most).map((text, i) => ({ label: states[i] ?? "", text })),
    ...someFacts("Note", [...new Set(served.flatMap(({ advice }) => advice))]),
  ];
}

/** How a pod asks for a resource. */
export function howToAsk({ name, dra }: ExplainedResource): Fact[] {
  const yaml = (label: string, text: string): Fact => ({ label, text, isVerbatim: true });
  return dra
    ? [yaml("Class", dra.deviceClass), yaml("Claim", dra.template), yaml("In a pod", dra.inPod)]
    : [yaml("In a pod", `resources: { limits: { ${name}: 1 } }`)];
}

/**
 * All that one node has of a resource, a device at a time, so that a large host's is never all in
 * memory.
 */
export function* inFull(
  resource: ExplainedResource,
  hardware: readonly NodeHardware[],
): Generator<Fact[]> {
  const { devices, misses, advice, cdi, follow, status } = resource;
  // Each node of a cluster lacks the sticks that the others have. What they all lack is a notice.
  const isCluster = hardware.some(({ node }) => node !== undefined);
  const byId = new Map(devices.map((device) => [device.ids[0], device]));
  for (const one of hardware) {
    const device = byId.get(one.id);
    yield [...aboutDevice(one, device), ...device ? inContainer(device, cdi) : []];
  }
  yield [
    ...misses.filter(({ sort }) => sort !== "hardware" && !(isCluster && sort === "lacking"))
      .flatMap(({ subject, reason }) => fact("Left out", `${subject}: ${reason}`)),
    ...fact(
      "Kubelet",
      status?.state === "standby" && "Another instance serves it, and this one stands by",
    ),
    ...fact("Follow", !!follow && !follow.problem && "A replug reaches running containers"),
    ...advice.flatMap((text) => fact("Note", text)),
  ];
}

function aboutDevice(one: NodeHardware, device: ExplainedDevice | undefined): Fact[] {
  const { id, state, reason, shares, held, holders } = one;
  const name = nameOf(one), place = placeOf(one);
  const share = shares > 1 ? `, with ${held} of ${shares} shares held` : "";
  return [
    ...fact("Device", name),
    ...fact("  State", `${state}${share}${reason ? `: ${reason}` : ""}`),
    ...(device?.holders ?? holders).flatMap((holder) =>
      fact("  Held", `by ${containerOf(holder)}`)
    ),
    ...fact(state === "away" ? "  Was" : "  Where", place !== name && place),
    ...fact("  ID", id !== name && id),
    ...fact("  NUMA", typeof device?.numa === "number" && `node ${device.numa}`),
  ];
}

/** What a container that holds only this device finds. */
function inContainer({ container, udev }: ExplainedDevice, cdi: boolean): Fact[] {
  const from = (inside: string, host: string): string => inside === host ? "" : ` from ${host}`;
  return [
    ...container.nodes.flatMap(({ containerPath: inside, target, permissions, kind, role }) => {
      const notes = [kind && `kind ${kind}`, role && `role ${role}`, cdi && "by CDI"];
      const where = `${inside} (${permissions})${from(inside, target)}`;
      return fact("  File", [where, ...notes].filter((part) => part).join(", "));
    }),
    ...(udev ?? []).flatMap(({ path, links, problem }) => [
      ...fact("  udev", problem ? `${path} has no data: ${problem}` : `${path}, with its data`),
      ...links.flatMap((link) => fact("  Link", `${link} to ${path}`)),
    ]),
    ...container.mounts.flatMap(({ containerPath: inside, path, readOnly }) =>
      fact("  Mount", `${inside} (${readOnly ? "ro" : "rw"})${from(inside, path)}`)
    ),
    ...Object.entries(container.env).flatMap(([name, value]) => fact("  Env", `${name}=${value}`)),
  ];
}
