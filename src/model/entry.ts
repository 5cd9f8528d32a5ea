// What the ledger stores for each piece of hardware that has been granted, that is, given to a pod.
// The kubelet calls Allocate once and replays the response at every start of the container, even
// after a reboot, when /dev/ttyUSB0 may be other hardware. So an entry says how to know the
// hardware again, and what each response said.
//
// These types are the format of its files, and earlier releases read them after a rollback: add
// keys, and change none.

import type { FullGrant } from "../core/device.ts";
import type { DevicePath, Hardware } from "./hardware.ts";
import type { Keys } from "./keys.ts";
import type { CdiMode, ResourceSpec } from "./spec.ts";
import type { GrantedUdev } from "./udev.ts";

/** What the ledger stores for one piece of granted hardware, however many shares of it are held. */
export interface LedgerEntry extends Pick<Hardware, "name" | "count" | "continues"> {
  /** The last spec that offered it. It outlives the resource's place in the config. */
  readonly spec: ResourceSpec;
  /** The hardware's label, by which a person can tell which device to plug back in. */
  readonly label?: string | undefined;
  /** One for each physical device that it is made of. */
  readonly keys: readonly Keys[];
  /** The device files that a running container may have. */
  readonly nodes: readonly NodeKey[];
  /** The device files that it used to have, for as long as a container has their numbers. */
  readonly formerNodes?: readonly NodeKey[] | undefined;
  /** The kernel's boot ID when `nodes` were seen. */
  readonly boot: string;
  /** Newest first. There are several only if the hardware changed between two of its shares. */
  readonly responses: readonly GrantedResponse[];
  /** What each request of a prepared ResourceClaim was given. Only an unprepare ends these. */
  readonly claims?: readonly ClaimResponse[] | undefined;
  /** Set while claims hold it and no pod seems to hold it through the device plugin. */
  readonly onlyClaimed?: true | undefined;
  /**
   * The device numbers that its files last had. They are kept only for a resource that has
   * PreStartContainer called, since nothing else tells when a container has restarted.
   */
  readonly numbers?: NodeNumbers | undefined;
  /** The IDs whose containers last started when its device files had other numbers. */
  readonly stale?: readonly StaleIds[] | undefined;
  /**
   * The IDs whose containers can open other numbers than `stale` or `numbers` says: none after a
   * start that was refused, or fewer if a device file was away at the start.
   */
  readonly opened?: readonly OpenedNumbers[] | undefined;
  /** The IDs whose containers are down, since their last start was refused. */
  readonly stopped?: readonly string[] | undefined;
  /**
   * Set from an Allocate until its container first starts, if the resource has hooks or the
   * hardware was healthy only because its last pod still seemed to hold it. That first start waits
   * until the hardware is fit for a new pod.
   */
  readonly provisional?: true | undefined;
  /** Set if its record was damaged, and nothing else showed which hardware its pod has. */
  readonly untraced?: true | undefined;
  /** Set once no pod seems to hold it. The entry is kept in case one turns out to. */
  readonly ended?: true | undefined;
}

/** `nodeNumber` of each of a device's files, by its role or else its path. */
export type NodeNumbers = Readonly<Record<string, number>>;

/** Some IDs, and the numbers that their containers have. */
interface StaleIds {
  readonly ids: readonly string[];
  readonly numbers: NodeNumbers;
}

/** Some IDs, and all the numbers that their containers can open. */
interface OpenedNumbers {
  readonly ids: readonly string[];
  readonly numbers: readonly number[];
}

/**
 * Identifies one device file by the stamp of its inode too, because the kernel reuses numbers after
 * an unplug.
 */
export interface NodeKey {
  readonly path: string;
  readonly stamp: number;
  /** Its `nodeNumber`. Release 0.2.0 did not store it. */
  readonly number?: number | undefined;
}

/**
 * What an Allocate response said of one piece of hardware. The kubelet replays it at each start.
 */
export interface GrantedResponse {
  /**
   * The IDs that it was given for. The newest response lists none, and is that of every other ID.
   */
  readonly ids?: readonly string[] | undefined;
  readonly cdi?: CdiMode | undefined;
  /**
   * What stands for this response when its CDI device is named. It is the hardware's name, and may
   * go on with a NUL and a suffix that tells two responses for the same hardware apart.
   */
  readonly tag: string;
  /**
   * A container that has two sticks gets one CDI device for both, which is named after the list of
   * their tags. That list is a *set*, and these are the sets of the containers that got this
   * response.
   */
  readonly sets: readonly (readonly string[])[];
  /** Empty if another plugin or release gave the response, and the hardware has not been seen. */
  readonly paths: readonly GrantedPath[];
  /** The host paths that it mounts. */
  readonly mounts?: readonly string[] | undefined;
  /** Set if it was given with `udev`. */
  readonly udev?: GrantedUdev | undefined;
  /**
   * Set if it was given with a `release` hook, so that each of its containers is recorded before it
   * starts.
   */
  readonly hooked?: true | undefined;
  /**
   * What a program has added to a claim's grant. The kubelet keeps that of a device plugin itself.
   */
  readonly extra?: FullGrant | undefined;
  /** Set if there was no record of it, so that it is what the config would have given. */
  readonly guessed?: true | undefined;
  /** Set if there was a record of it that could not be read. */
  readonly damaged?: true | undefined;
  readonly claim?: ClaimRequest | undefined;
}

/** What one request of a ResourceClaim was given of one piece of hardware. */
export interface ClaimResponse extends GrantedResponse {
  readonly ids: readonly string[];
  readonly claim: ClaimRequest;
}

/** A claim's response, with the entry that has it. */
export interface ClaimGrant {
  readonly entry: LedgerEntry;
  readonly response: ClaimResponse;
}

/** One request of a ResourceClaim, as it was when it was prepared. */
export interface ClaimRequest {
  readonly driver: string;
  readonly namespace: string;
  readonly name: string;
  readonly uid: string;
  /** Without the name of a subrequest. */
  readonly request: string;
  /** The pool that its devices were allocated from. */
  readonly pool: string;
  /** The pod's own name for a claim that was made from a template. */
  readonly podClaimName?: string | undefined;
  /** The pod that it was prepared for, if it was reserved for just one. */
  readonly podUid?: string | undefined;
  readonly podName?: string | undefined;
  /** How many of the driver's devices the whole claim has, which tells if its record is whole. */
  readonly size: number;
  /**
   * The names of all the request's hardware, in order, if it came from several pools of one
   * resource.
   */
  readonly together?: readonly string[] | undefined;
  /**
   * Set if the request has `adminAccess`, as a monitor's does. It holds the hardware but takes no
   * share of it, so other pods may have the same IDs.
   */
  readonly adminAccess?: true | undefined;
}

/**
 * The IDs by which one claim's response is looked up. A request with `adminAccess` has the same IDs
 * as the device's real users, so a part of its tag is added to each to tell them apart.
 */
export function ownIds({ ids, claim, tag }: ClaimResponse): readonly string[] {
  return claim.adminAccess ? ids.map((id) => `${id}@admin-${tag.slice(-8)}`) : ids;
}

/**
 * The claims that have shares of an entry's hardware, which are all but those with `adminAccess`.
 */
export function claimsWithShares({ claims = [] }: LedgerEntry): ClaimResponse[] {
  return claims.filter(({ claim }) => !claim.adminAccess);
}

/** All that pods have been given of an entry's hardware, through the device plugin or DRA. */
export function responsesOf(entry: LedgerEntry): readonly GrantedResponse[] {
  const { responses, claims, onlyClaimed } = entry;
  return claims === undefined ? responses : onlyClaimed ? claims : [...responses, ...claims];
}

/**
 * One path of a response. If it has a role, such as "if0-tty0", the response gave the kubelet a
 * link that nodeplug repoints at a replug, and not `path` itself.
 */
export interface GrantedPath {
  readonly path: string;
  /** With `udev`, where `path` led if it is a link. The response gave that name too. */
  readonly target?: string | undefined;
  readonly containerPath: string;
  readonly indexed?: boolean | undefined;
  readonly permissions?: string | undefined;
  readonly role?: string | undefined;
  /** The role as the link's name spells it, if that differs. */
  readonly link?: string | undefined;
  /** Whether the config names its role or, for a path from `with`, it led to the device itself. */
  readonly required?: boolean | undefined;
  /**
   * Set if the config can do without it. The response then named a link, which can lead to nothing.
   */
  readonly optional?: boolean | undefined;
  /** Set if it came from the resource's `with`. */
  readonly shared?: boolean | undefined;
}

/** Whether a path of some hardware is the one that a response named. A role outlives a replug. */
export function isNamedBy(granted: GrantedPath, { role, path }: DevicePath): boolean {
  return granted.role ? granted.role === role : granted.path === path;
}
