// What comes with each device of a resource, whatever its kind: the paths in `with`, and the
// mounts. These functions run on what a kind has found. They add the paths to each piece of
// hardware, and withhold it while something that it needs is missing. A path in `with` is called a
// companion.

import { matchesGlob } from "../core/glob.ts";
import { memo } from "../core/memo.ts";
import { equal } from "../core/values.ts";
import type { Host } from "../host/host.ts";
import type { GrantedPath } from "../model/entry.ts";
import type { Finding, Granted } from "../model/finding.ts";
import type { DevicePath, Hardware, Miss } from "../model/hardware.ts";
import type { Scan } from "../model/scan.ts";
import type { PathSpec, ResourceSpec } from "../model/spec.ts";
import { droppedFrom, matchTogether, retainedPaths } from "./bundle.ts";
import { asCompanion, type Companion, companionsOf, isLink, ownedBy } from "./companions.ts";
import { collisionIn } from "./device_path.ts";

/**
 * The `count` of a path in `with`. Any count above 1 says that it may be shared with others who
 * share it, and conflicts with a resource that has it alone.
 */
const SHARED = 2;

/** What the paths in `with` lead to now. */
interface Company {
  readonly companions: readonly Companion[];
  /**
   * Each companion that comes with all the devices, as hardware of its own, so that overlaps with
   * it are found.
   */
  readonly shared: readonly Hardware[];
}

/** A device with its companions, and the reason if it cannot be offered so. */
interface Joined {
  readonly hardware: Hardware;
  readonly problem: string | undefined;
}

/** Adds to a scan what comes with its devices, or reserves them while some of that is missing. */
export function scanAccompanied(host: Host, spec: ResourceSpec, scan: Scan): Scan {
  const { hardware, reserved = [] } = scan;
  if (hardware.length + reserved.length === 0 || !(spec.with ?? spec.mounts?.length)) return scan;
  const { paths, lacking, misses } = matchTogether(host, spec.with ?? [], "each device");
  const devices = [...hardware, ...reserved];
  const company = companyOf(spec, paths, devices);
  const { shared } = company;

  const unmountable = unmountableOf(host, spec);
  const missing = unmountable[0]?.subject ?? lacking[0]?.pattern;
  if (missing !== undefined) {
    const lack = `${missing} is missing`;
    const waiting = hardware.map((one) => ({
      subject: one.name,
      reason: lack,
      hardware: one,
      minor: true,
    }));
    const all = [...unmountable, ...misses, ...waiting, ...scan.misses];
    return { hardware: [], reserved: devices, shared, misses: all, lack };
  }

  const join = memo(spec, (one: Hardware, company: Company) => joined(spec, one, company));
  const offered: Hardware[] = [];
  const withheld: Hardware[] = [];
  const problems: Miss[] = [];
  for (const one of hardware) {
    const { hardware: whole, problem } = join(one, company);
    if (problem === undefined) offered.push(whole);
    else {
      withheld.push(one);
      problems.push({ subject: one.name, reason: problem, hardware: one });
    }
  }
  return {
    hardware: offered,
    reserved: [...withheld, ...reserved],
    shared,
    misses: [...problems, ...scan.misses, ...misses],
  };
}

/**
 * Adds to a pod's hardware what comes with it. The pod keeps the paths that an edit has dropped.
 */
export function findAccompanied(
  host: Host,
  spec: ResourceSpec,
  granted: Granted,
  finding: Finding,
): Finding {
  const before = granted.paths.filter(({ shared }) => shared);
  if (!finding.hardware || !(spec.with ?? before.length)) return finding;
  const { hardware } = finding;
  const specs = spec.with ?? [];
  const { paths: matched, lacking } = matchTogether(host, specs, "each device");
  const dropped = new Map(droppedFrom(specs, before).map((path) => [path.path, path]));
  const retained = retainedPaths(host, [...dropped.values()]);
  const companions = holdersCompanions(hardware, [...matched, ...retained], {
    granted: before,
    specs,
  });
  const paths = [...hardware.paths, ...companions];

  // A pod does not wait for a path that was added after its grant.
  const needed = lacking.find(({ pattern }) =>
    before.some(({ path }) => matchesGlob(pattern, path))
  );
  const strayed = before.find(({ path, required }) =>
    required && !companions.some((now) => now.path === path) &&
    [...matched, ...retained].some((now) => now.path === path)
  );
  let { problem } = hardware;
  if (needed) problem ??= `${needed.pattern} is missing. The container starts once it is back`;
  if (strayed) {
    problem ??= `${strayed.path} now leads to another device. The container starts once it leads ` +
      "to its own again";
  }
  const collides = collisionIn(paths.filter(({ retained }) => !retained)) !== undefined;
  return {
    ...finding,
    hardware: { ...hardware, paths, problem },
    selected: finding.selected && !collides && lacking.length === 0,
  };
}

/**
 * Those of the paths that a pod may have. A path that is not its device's own may lead to another
 * device of the resource, which cannot be told without a scan. That is likely of a link, and of a
 * match of a glob that gave the pod nothing but its device's own files. So the pod of an exclusive
 * device has such a path only if it was granted it as a shared one.
 */
function holdersCompanions(
  hardware: Hardware,
  paths: readonly DevicePath[],
  { granted, specs }: { granted: readonly GrantedPath[]; specs: readonly PathSpec[] },
): DevicePath[] {
  const asGranted = ({ path }: DevicePath) => granted.find((other) => other.path === path);
  // What was granted as the device's own stays so, even if an edit has since shared the device.
  const own = ownedBy({ ...hardware, count: 1 }, paths)
    .filter((path) => hardware.count === 1 || asGranted(path)?.required);
  const ownGlobs = specs.filter(({ pattern }) => {
    const gave = granted.filter(({ path }) => matchesGlob(pattern, path));
    // A glob that an edit has added gave nothing, so it goes by what it matches now.
    return gave.length > 0
      ? gave.every(({ required }) => required)
      : own.some(({ path }) => matchesGlob(pattern, path));
  });
  const mayBeAnothers = (path: DevicePath): boolean =>
    isLink(path) || ownGlobs.some(({ pattern }) => matchesGlob(pattern, path.path));
  return paths.flatMap((path) => {
    if (own.includes(path)) return asCompanion(path, true);
    const before = asGranted(path);
    const isShared = before ? !before.required : hardware.count > 1 || !mayBeAnothers(path);
    return isShared ? asCompanion(path, false) : [];
  });
}

const lastCompany = new WeakMap<ResourceSpec, Company>();

/** It is one object for as long as nothing in it changes, so that the joined hardware is too. */
function companyOf(
  spec: ResourceSpec,
  paths: readonly DevicePath[],
  devices: readonly Hardware[],
): Company {
  const companions = companionsOf(spec.with ?? [], paths, devices);
  const unowned = paths.filter((_, i) => companions[i]?.owner === undefined);
  const byTarget = new Map(unowned.map((path) => [path.target, path]));
  const shared = [...byTarget.values()]
    .map((path) => ({ name: path.path, count: SHARED, paths: [path] }));
  const company = { companions, shared };
  const last = lastCompany.get(spec);
  if (last && equal(last, company)) return last;
  lastCompany.set(spec, company);
  return company;
}

function joined(spec: ResourceSpec, hardware: Hardware, { companions }: Company): Joined {
  if (companions.length === 0) return { hardware, problem: undefined };
  const added = companions.filter(({ owner }) => owner === undefined || owner === hardware.name)
    .map(({ path }) => path);
  const isUnmet = ({ pattern, optional }: PathSpec): boolean =>
    !optional && !added.some(({ path }) => matchesGlob(pattern, path));
  const unmet = added.length < companions.length ? spec.with?.find(isUnmet) : undefined;
  const paths = [...hardware.paths, ...added];
  const problem = unmet
    ? `${unmet.pattern} leads only to other devices of this resource; in with, make it optional, ` +
      "or use a glob that matches a path for each"
    : collisionIn(paths);
  return { hardware: { ...hardware, paths }, problem };
}

/** The mounts whose source the host lacks. A runtime would make a directory there. */
function unmountableOf(host: Host, { mounts = [] }: ResourceSpec): Miss[] {
  const reason = "it does not exist, so it cannot be mounted (each device waits for it)";
  return mounts.filter(({ path }) => host.lacks(path)).map(({ path }) => ({
    subject: path,
    reason,
  }));
}
