// USB sticks that come and go under pods, and what they leave on disk.
import * as fs from "node:fs";
import { unlessMissing } from "../../../src/adapters/node/missing.ts";
import type { Entry } from "../host.ts";
import { type Machine, type Resource, times } from "../machine.ts";
import { admit } from "../pods.ts";
import { fullName, type Subject } from "../subject.ts";
import { hubs, serial, stick } from "../usb.ts";
import { bounded } from "../waiting.ts";

const EACH = 3;
const PODS_A_ROUND = 10;
/**
 * A new stick is held back in the port of one that a pod may hold, so the sticks take turns at
 * these.
 */
const SPARE_PORTS = 50;

/** One is delivered by links and the other by CDI. */
const POOLS = [{ product: "6001", cdi: false }, { product: "6015", cdi: true }]
  .map(({ product, cdi }, index) => {
    const config = { usb: { vendor: "0403", product }, identity: "serial", cdi };
    const resource: Resource = { name: `usb${index}`, config, ids: EACH };
    /** The stick that comes to a port in a round. No serial is used twice. */
    const stickAt = (n: number, round: number): Entry[] => {
      const port = index * (EACH + SPARE_PORTS) + (n === 0 ? EACH + round % SPARE_PORTS : n);
      return stick(port, { serial: serial(round * 200 + port), product });
    };
    return { resource, stickAt };
  });

export function withSticks({ fixed, devices, resources }: Machine): Machine {
  const sticks = POOLS.flatMap(({ stickAt }) => times(EACH, (n) => stickAt(n, 0)));
  return {
    fixed: [...fixed, ...hubs(POOLS.length * (EACH + SPARE_PORTS))],
    devices: [...sticks, ...devices],
    resources: [...POOLS.map(({ resource }) => resource), ...resources],
  };
}

/**
 * In each pool, replugs a stick under a pod, swaps it for a stick that was never seen, and
 * lets more pods come and go. Whatever the daemon keeps for a stick or a pod therefore piles up.
 */
export async function churnSticks(subject: Subject, round: number): Promise<void> {
  const { kubelet, host } = subject;
  for (const { resource, stickAt } of POOLS) {
    const name = fullName(resource), old = stickAt(0, round - 1);
    const replace = async (next: readonly Entry[]): Promise<void> => {
      const plug = host.prepare(next);
      host.unplug(old);
      await kubelet.waitFor(name, { allocatable: EACH - 1 });
      plug();
      await subject.listed();
    };
    const holdAll = () => admit(subject, { resource, ids: kubelet.view(name).healthy });

    const pod = await holdAll();
    await replace(old);
    await bounded("restart a container", () => pod.restartContainer());
    pod.release();
    await replace(stickAt(0, round));
    for (let i = 0; i < PODS_A_ROUND; i++) {
      const ids = kubelet.view(name).healthy.filter((_, n) => n !== i % EACH);
      (await admit(subject, { resource, ids })).release();
    }
  }
}

/**
 * The files and links that the daemon has stored, and their size. The entries of ended grants are
 * counted apart, as they are kept for some days.
 */
export function stored({ places }: Subject): { files: number; bytes: number; ended: number } {
  const all = [places.dir, places.cdi].flatMap(below);
  const kept = all.filter((path) => {
    const text = path.includes("/ledger/") && unlessMissing(() => fs.readFileSync(path, "utf8"));
    return !text || !JSON.parse(text).ended;
  });
  const sizes = kept.map((path) => unlessMissing(() => fs.lstatSync(path)))
    .map((stats) => stats?.isDirectory() ? 0 : stats?.size ?? 0);
  const bytes = sizes.reduce((sum, size) => sum + size, 0);
  return { files: kept.length, bytes, ended: all.length - kept.length };
}

/** The path of each entry under a directory. It follows no link, and counts no socket. */
function below(directory: string): string[] {
  return fs.readdirSync(directory, { withFileTypes: true }).flatMap((entry) => {
    const path = `${directory}/${entry.name}`;
    return entry.isDirectory() ? [path, ...below(path)] : entry.isSocket() ? [] : path;
  });
}
