import { matchesGlob } from "../core/glob.ts";
import { memo } from "../core/memo.ts";
import { equal } from "../core/values.ts";
import type { Host } from "../host/host.ts";
import type { Finding, Granted } from "../model/finding.ts";
import type { DevicePath, Hardware, Miss } from "../model/hardware.ts";
import type { Scan } from "../model/scan.ts";
import type { ResourceSpec } from "../model/spec.ts";
import { droppedFrom, matchTogether, retainedPaths, type Together } from "./bundle.ts";
import { collisionIn } from "./device_path.ts";
import { findWithReach, scanWithReach } from "./reach.ts";

// What comes with each device of a resource, whatever its kind: the paths in `with`, and the mounts.

/** Any count above 1 shares a node with others that share it, and with no exclusive claim. */
const SHARED = 2;

interface Company extends Together {
  /** The mounts whose source the host lacks. A runtime would make a directory there. */
  readonly unmountable: readonly Miss[];
  /** Each path as hardware of its own. */
  readonly shared: readonly Hardware[];
}

const lastCompany = new WeakMap<ResourceSpec, Company>();

/** Adds to a scan what comes with its devices, or reserves them while some of that is missing. */
export function scanAccompanied(host: Host, spec: ResourceSpec, scan: Scan): Scan {
  scan = scanWithReach(host, scan);
  const { hardware, reserved = [] } = scan;
  if (hardware.length + reserved.length === 0 || !(spec.with ?? spec.mounts?.length)) return scan;
  const company = companyOf(host, spec), { shared, lacking, unmountable } = company;
  if (lacking.length + unmountable.length > 0) {
    const causes = [...unmountable, ...company.misses];
    const reason = `${unmountable[0]?.subject ?? lacking[0]?.pattern} is missing`;
    const held = hardware.map(({ name }) => ({ subject: name, reason, minor: true }));
    const misses = [...causes, ...held, ...scan.misses];
    return { hardware: [], reserved: [...hardware, ...reserved], shared, misses, lack: reason };
  }
  const join = joiner(spec), all = hardware.map((one) => join(one, company));
  const misses = all.flatMap(({ hardware: { name: subject }, collision: reason }) =>
    reason ? { subject, reason } : []
  );
  return {
    hardware: all.filter(({ collision }) => !collision).map(({ hardware }) => hardware),
    reserved,
    shared,
    misses: [...misses, ...scan.misses, ...company.misses],
  };
}

/** Adds to a pod's hardware what comes with it. The pod keeps the paths that an edit has dropped. */
export function findAccompanied(
  host: Host,
  spec: ResourceSpec,
  granted: Granted,
  finding: Finding,
): Finding {
  finding = findWithReach(host, finding);
  const before = granted.paths.filter(({ shared }) => shared);
  if (!finding.hardware || !(spec.with ?? before.length)) return finding;
  const company = companyOf(host, spec), { lacking } = company;
  const { hardware, collision } = joiner(spec)(finding.hardware, company);
  const dropped = new Map(droppedFrom(spec.with ?? [], before).map((path) => [path.path, path]));
  const retained = retainedPaths(host, [...dropped.values()]).map(asShared);
  // A pod does not wait for a path that was added after its grant.
  const needed = lacking.find(({ pattern }) =>
    before.some(({ path }) => matchesGlob(pattern, path))
  )?.pattern;
  const problem = hardware.problem ??
    (needed && `${needed} is missing. The container starts once it is back`);
  return {
    ...finding,
    hardware: { ...hardware, paths: [...hardware.paths, ...retained], problem },
    selected: finding.selected && !collision && lacking.length === 0,
  };
}

/** It is one object for as long as nothing in it changes, so that the hardware is too. */
function companyOf(host: Host, spec: ResourceSpec): Company {
  const together = matchTogether(host, spec.with ?? [], "each device");
  const byTarget = new Map(together.paths.map((path) => [path.target, path]));
  const company: Company = {
    ...together,
    paths: together.paths.map(asShared),
    shared: [...byTarget.values()].map((path) => ({
      name: path.path,
      count: SHARED,
      paths: [path],
    })),
    unmountable: (spec.mounts ?? []).filter(({ path }) => host.lacks(path)).map(({ path }) => (
      {
        subject: path,
        reason: "it does not exist, so it cannot be mounted (each device waits for it)",
      }
    )),
  };
  if (!equal(lastCompany.get(spec), company)) lastCompany.set(spec, company);
  return lastCompany.get(spec) as Company;
}

function asShared(path: DevicePath): DevicePath {
  return { ...path, shared: true };
}

function joiner(spec: ResourceSpec) {
  return memo(spec, (hardware: Hardware, company: Company) => {
    if (company.paths.length === 0) return { hardware, collision: undefined };
    const paths = [...hardware.paths, ...company.paths];
    return { hardware: { ...hardware, paths }, collision: collisionIn(paths) };
  });
}
