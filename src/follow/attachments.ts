// Decides which device programs a cgroup v2 should have, and the steps that get it there. On cgroup
// v2 the allowed devices are not a list but BPF programs, and the kernel allows an access only if
// every program on the cgroup and on those above it does. So adding a program can only take access
// away, and the new one is always attached before an old one is detached.

import { codeOf, quote } from "../core/errors.ts";
import { memoize } from "../core/memo.ts";
import { denialFor, isDenial, isList, type Program, programFor } from "./program.ts";
import type { Rule } from "./rules.ts";

/**
 * systemd swaps its own program at any moment, and one that has gone since the list gives ENOENT.
 */
const TRIES = 3;

/** A program that a cgroup has. */
export interface Attached {
  readonly id: number;
  readonly name: string;
}

/** The device programs of one cgroup. */
export interface Attachments {
  list(): Attached[];
  /** Adds a program. If it replaces one, that goes in the same step. */
  attach(program: Program, replaced: Attached | undefined): void;
  detach(program: Attached): void;
}

/** The rules are checked every few seconds, and are the same object until they change. */
const programOf = memoize(programFor);

/**
 * Makes one program for `rules` the only one on each of a container's cgroups that has any. At no
 * step is an access allowed that neither the old programs nor the new one allow.
 *
 * @returns Whether some cgroup lacked the program. One that systemd has added beside it does not
 *   count, since systemd adds one each time that it is told the rules.
 */
export function setProgram(cgroups: readonly Attachments[], rules: readonly Rule[]): boolean {
  const program = programOf(rules);
  let wasLacking = false;
  retrying(() => {
    const levels = cgroups.map((cgroup) => ({ cgroup, old: cgroup.list() }))
      .filter(({ old }) => old.length > 0);
    const lists = levels.flatMap(({ old }) => old).filter(({ name }) => !isDenial(name));
    if (lists.length === 0) throw new Error("its cgroup allows every device");
    const foreign = lists.find(({ name }) => !isList(name));
    // A program that is not from the runtime, systemd or nodeplug may allow or deny anything.
    if (foreign) throw new Error(`its cgroup has another's program, ${quote(foreign.name)}`);
    wasLacking ||= levels.some(({ old }) => !old.some(({ name }) => name === program.name));
    for (const { cgroup, old } of levels) replace(cgroup, old, program);
  });
  return wasLacking;
}

/** Has a cgroup deny the devices of `revoked`, beside whatever other programs it has. */
export function setDenial(cgroup: Attachments, revoked: readonly Rule[]): void {
  retrying(() => {
    const old = cgroup.list().filter(({ name }) => isDenial(name));
    if (revoked.length > 0) replace(cgroup, old, denialFor(revoked));
    else for (const attached of old) cgroup.detach(attached);
  });
}

/** Puts `program` in the place of `old`, which may have it already. */
function replace(cgroup: Attachments, old: readonly Attached[], program: Program): void {
  const current = old.find(({ name }) => name === program.name);
  const rest = old.filter((attached) => attached !== current);
  if (current === undefined) cgroup.attach(program, rest.shift());
  for (const attached of rest) cgroup.detach(attached);
}

function retrying(work: () => void): void {
  for (let tries = 1;; tries++) {
    try {
      return work();
    } catch (error) {
      if (codeOf(error) !== "ENOENT" || tries === TRIES) throw error;
    }
  }
}
