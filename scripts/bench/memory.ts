// Measures the daemon's anonymous memory just after its start, and whether the records of past
// grants add to it. Memory is read once the daemon has listed 1,000 paths and come to rest, in a
// cgroup of 64Mi and with no pods. Each figure is the median of three starts.
//
// The targets are 20 MiB, and under 1 MiB more once the ledger has 500 ended grants. The file of
// each of those has its resource's whole spec, as release 0.2.0 wrote it.
import * as fs from "node:fs";
import type { PathSource } from "../../src/model/spec.ts";
import { memoryCgroup } from "./cgroup.ts";
import { listedPaths, paths } from "./machine.ts";
import { allocate, freeDevices } from "./pods.ts";
import { check, rounded } from "./report.ts";
import { median, repeat, start } from "./sampler.ts";
import { Subject } from "./subject.ts";
import { atRest, usageOf } from "./usage.ts";
import { bounded } from "./waiting.ts";

/** In MiB. Two starts that are alike differ by up to about half of `growth`. */
const TARGET = { anonymous: 20, growth: 1, cgroup: 64 } as const;
const DEVICES = 1000;
/** As many as the ledger keeps. */
const ENDED = 500;

/** Checks a glob and a list of paths, each without past grants and with them. */
export async function memoryAtStart(daemon: readonly string[]): Promise<void> {
  const machines = {
    "paths": paths({ devices: DEVICES, resources: 1 }),
    "listed paths": listedPaths(DEVICES),
  };
  for (const [of, machine] of Object.entries(machines)) {
    using cgroup = memoryCgroup(TARGET.cgroup, { quiet: true });
    await using subject = new Subject(machine);
    await subject.kubelet.start();
    const measure = async (): Promise<number> =>
      median(
        await repeat(3, async () => {
          await start(subject, [...cgroup.join, ...daemon]);
          await atRest(subject.pid);
          return usageOf(subject.pid()).anonymous;
        }),
      );
    const without = await measure();
    await start(subject, daemon);
    await leaveEndedGrants(subject);
    const after = await measure();

    const title = `Anonymous memory at the start with ${rounded(DEVICES)} ${of}`;
    const most = Math.min(TARGET.anonymous, without + TARGET.growth);
    check(
      `${title}, MiB`,
      `${rounded(without)}; at most ${TARGET.anonymous}`,
      without <= TARGET.anonymous,
    );
    check(
      `${title} and ${ENDED} ended grants, MiB`,
      `${rounded(after)}; at most ${rounded(most)}`,
      after <= most,
    );
  }
}

/**
 * Has the daemon make grants, stops it, and marks their files as ended. Each is given its
 * resource's whole list of paths, as release 0.2.0 wrote it.
 */
async function leaveEndedGrants(subject: Subject): Promise<void> {
  const free = freeDevices(subject);
  await bounded("allocate", () => repeat(ENDED, (i) => allocate(subject, free(i))));
  await subject.stop();
  const patterns = subject.resources.flatMap(({ config }) => config.path ?? []);
  const files = fs.readdirSync(subject.ledger).map((name) => `${subject.ledger}/${name}`);
  if (files.length !== ENDED) throw new Error(`The ledger has ${files.length} files`);
  for (const file of files) {
    const entry = JSON.parse(fs.readFileSync(file, "utf8"));
    const [own] = (entry.spec.source as PathSource).paths;
    entry.spec.source.paths = patterns.map((pattern) => ({ ...own, pattern }));
    fs.writeFileSync(file, `${JSON.stringify({ ...entry, ended: true })}\n`);
  }
}
