// Checks that the daemon fits in its memory limit with its largest configs, which scripts/soak.ts
// lists. Each goes through restarts of the kubelet, replugs, 250 grants and a valid reload. It is
// then given configs that are past a limit, and must refuse each while it serves on. A dry run of
// `explain` must also fit beside a daemon with 4,000 devices in 200 resources.
//
// The peaks that are printed are the cgroup's, so they count what the kernel holds for the daemon
// too.
import assert from "node:assert/strict";
import { once } from "node:events";
import { text } from "node:stream/consumers";
import { type Machine, paths, type Resource, times } from "../machine.ts";
import { admit, admitPods, allocate, requests } from "../pods.ts";
import { configOf, DAEMON_FLAGS, fullName, Subject } from "../subject.ts";
import { usageOf } from "../usage.ts";
import { bounded } from "../waiting.ts";
import { memoryCgroup } from "../cgroup.ts";
import { replug, type Settings, startDaemon } from "./daemon.ts";

/** A kubelet runs at most about 250 pods. */
const GRANTS = 250;

/** A machine at the limits. In three fifths of its resources, `count` pods may share a device. */
export interface Extent {
  readonly resources: number;
  readonly devices: number;
  readonly count: number;
}

function machineOf({ resources, devices }: Omit<Extent, "count">): Machine {
  return paths({ devices, resources, directories: true });
}

/** Follows a hot-plug and admits a pod, which a daemon that had stopped serving could not. */
async function servesOn(subject: Subject): Promise<void> {
  await replug(subject);
  const resource = subject.resources.at(-1) as Resource;
  const ids = subject.kubelet.view(fullName(resource)).healthy.slice(0, 1);
  (await admit(subject, { resource, ids })).release();
}

/** Configs that must be refused. Each is over one limit only, beside a config that is `valid`. */
function excesses(valid: readonly Resource[]): Record<string, string> {
  const one = (name: string, r: number, count: number): Resource => (
    { name, config: { path: `/dev/r${r}/d0`, count }, ids: count }
  );
  return {
    "200 KB of nested brackets": `resources: ${"[".repeat(100_000)}${"]".repeat(100_000)}\n`,
    "four resources of count 70000": configOf(times(4, (r) => one(`r${r}`, r, 70_000))),
    "501 resources": configOf([
      ...valid,
      ...times(501 - valid.length, (n) => one(`extra${n}`, 0, 2)),
    ]),
  };
}

/** Runs the daemon through restarts, replugs, allocations and reloads, both valid and not. */
export async function atTheLimits({ program, limitMiB }: Settings, extent: Extent): Promise<void> {
  const machine = machineOf(extent), each = extent.devices / extent.resources;
  const sharedBy = (count: number, { name, config }: Resource): Resource => (
    { name, config: { ...config, count }, ids: each * count }
  );
  const resources = machine.resources
    .map((resource, r) => r < extent.resources * 0.6 ? sharedBy(extent.count, resource) : resource);
  using cgroup = memoryCgroup(limitMiB);
  await using subject = new Subject({ ...machine, resources });
  const done = (what: string): void =>
    console.log(
      `${what}: ${usageOf(subject.pid()).anonymous.toFixed(1)} MiB anonymous, peak ${
        cgroup.peakMiB().toFixed(1)
      }`,
    );

  const log = await startDaemon(subject, [...cgroup.join, ...program]);
  done(
    `Listed ${
      resources.reduce((sum, { ids }) => sum + ids, 0)
    } IDs in ${resources.length} resources`,
  );
  await admitPods(subject);
  for (let i = 0; i < 5; i++) {
    await subject.restartKubelet();
    await subject.listed();
  }
  done("Followed 5 kubelet restarts");
  for (let i = 0; i < 10; i++) await replug(subject);
  done("Followed 10 replugs");
  const all = requests(subject), step = Math.ceil(all.length / GRANTS);
  const some = all.filter((_, i) => i % step === 0);
  for (const request of some) await bounded("allocate", () => allocate(subject, request));
  done(`Answered ${some.length} allocations`);
  subject.configure(resources.with(0, sharedBy(extent.count - 1, resources[0] as Resource)));
  await subject.listed();
  done("Reloaded a valid config");

  for (const [what, config] of Object.entries(excesses(subject.resources))) {
    console.log(`Reloading to ${what}`);
    subject.writeConfig(config);
    const { reason } = JSON.parse(await log.next("Cannot reload the config"));
    await servesOn(subject);
    done(`Refused it (${String(reason).slice(0, 160)})`);
  }
}

/** `kubectl exec` runs a command in the daemon's cgroup, so the two must fit there together. */
export async function explainBeside({ program, limitMiB }: Settings): Promise<void> {
  using cgroup = memoryCgroup(limitMiB);
  await using subject = new Subject(machineOf({ resources: 200, devices: 4000 }));
  await startDaemon(subject, [...cgroup.join, ...program]);
  await admitPods(subject);
  const child = subject.spawn([...cgroup.join, ...program, "explain", ...DAEMON_FLAGS], "pipe");
  const exit = once(child, "exit");
  try {
    const output = await bounded("explain", () => text(child.stdout as NodeJS.ReadableStream));
    const [code, signal] = await exit;
    assert.equal(code, 0, `explain ended with ${signal ?? `exit code ${code}`}`);
    const named = new Set(output.match(/[\w.]+\/\w+/g));
    assert.ok(subject.resources.every((r) => named.has(fullName(r))), "explain left some out");
  } finally {
    child.kill("SIGKILL");
    await exit;
  }
  await servesOn(subject);
  console.log(`explain ran beside a daemon with ${subject.resources.length} resources`);
}
