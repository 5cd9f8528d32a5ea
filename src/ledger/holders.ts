// Learns from the kubelet which grants still have a pod. No call tells a device plugin that a pod
// has gone, so nodeplug has two things to go by, and each can mislead. The pod-resources list
// leaves out init containers, and is empty just after the kubelet starts. The checkpoint has every
// holder, but keeps a deleted pod until its next write. A grant ends only when they leave no doubt,
// which is when:
//
// - a checkpoint that was written after the grant does not name its ID, which takes about 2 s; or
// - one run of the kubelet has not listed the ID for 20 s, and no checkpoint that was written
//   meanwhile names it. This needs the pod-resources socket.
//
// The grant of an exclusive device also ends when its ID is allocated again, which edits.ts sees
// to.

import type { Clock } from "../core/clock.ts";
import { holderKey, type HolderSource, type Shown } from "../model/holder.ts";
import { ALLOCATING_MS, type Ledger } from "./ledger.ts";

/** A kubelet that has just started lists no pods, so a list is believed only after this long. */
export const TRUST_MS = 20_000;
/**
 * An ID that a checkpoint has confirmed is not doubted for this long, or asking would never end.
 */
const CONFIRMED_MS = 1000;
/**
 * How often to ask: while hardware or a container waits for a pod to go, while a held ID is missing
 * from the list but its grant has not ended yet, and otherwise.
 */
const PAUSE_MS = { urgent: 2000, doubtful: 5000, idle: 30_000 } as const;

/** The keys of the IDs in the kubelet's list and in its checkpoint, of each that could be had. */
interface Answer {
  readonly askedAt: number;
  readonly listed: Set<string> | undefined;
  readonly named: Set<string> | undefined;
}

/** What is known of a held ID that the kubelet's list lacks. Times are the clock's. */
interface Absence {
  /** The grant that this is about. If the ID is allocated again, the count starts over. */
  readonly grantedAt: number;
  /** Since when every list has lacked it. */
  readonly missedSince?: number | undefined;
  /** When a checkpoint last named it although the list did not. */
  readonly confirmedAt?: number | undefined;
}

interface HoldersOptions {
  readonly source: HolderSource;
  readonly ledger: Ledger;
  readonly clock: Clock;
  /** Is given the IDs that the ledger does not know, after each answer. */
  readonly onAnswer: (unrecorded: readonly Shown[]) => void;
  /** Makes the kubelet write its checkpoint, which it does for any list that it is sent. */
  readonly nudge: () => void;
}

/**
 * Asks the kubelet who holds what, and applies what it learns to the ledger as `see` and `end`
 * edits. It asks only while something waits on the answer, which the inventory says through
 * `schedule` after each pass. One question is in flight at a time, and none ever rejects.
 */
export class Holders {
  /** Whether every ID that a pod holds is known to be in the ledger. */
  trusted = false;
  readonly #options: HoldersOptions;
  readonly #stopWatching: () => void;
  #asking: Promise<void> | undefined;
  #askedAt = -Infinity;
  /** Which run of the kubelet was last asked, and since when it has answered without a break. */
  #run: string | undefined;
  #answeringSince: number | undefined;
  /** When another instance or config was last in a position to grant what the ledger lacks. */
  #distrustedAt = -Infinity;
  /** When the checkpoint was last written, and when the grant of some ID last ended. */
  #writtenAt = -Infinity;
  #endedAt = -Infinity;
  /** The held IDs that the last list lacked, by their entry's key and the ID. */
  #absences = new Map<string, Absence>();
  /**
   * Whether the kubelet has been made to write a checkpoint, which is then worth reading at once.
   */
  #awaitsCheckpoint = false;
  /** Whether the last answer showed no holder at all, as while the API server is away. */
  #wasEmpty = false;
  #timer: { at: number; cancel: () => void } | undefined;
  #closed = false;

  constructor(options: HoldersOptions) {
    this.#options = options;
    this.#stopWatching = options.source.watchCheckpoint(() => {
      this.#writtenAt = options.clock.now();
      if (this.#awaitsCheckpoint) this.#askAt(this.#writtenAt);
    });
  }

  /**
   * What to add to a message such as "a pod may still hold it". It is empty unless the
   * pod-resources socket is missing, and then says to mount it.
   */
  get advice(): string {
    const { source } = this.#options;
    if (source.run() !== undefined) return "";
    return `; nodeplug cannot ask the kubelet, so mount ${source.socket}`;
  }

  /** Notes that another instance or config may have granted IDs that the ledger lacks, and asks. */
  distrust(): void {
    this.trusted = false;
    this.#distrustedAt = this.#options.clock.now();
    this.#askAt(this.#distrustedAt);
  }

  /**
   * Asks again in a while if there is cause to.
   *
   * @param need "urgent" if hardware or a container waits for a pod to go, and "idle" if only a
   *   list or a count would be tidier for it.
   */
  schedule(need: "urgent" | "idle" | undefined): void {
    const isInDoubt = !this.trusted ||
      [...this.#absences.values()].some(({ missedSince }) => missedSince !== undefined);
    // A grant that ended on empty lists may be alive, and only another list can tell.
    const mayRevive = this.#wasEmpty && this.#options.ledger.ended().length > 0;
    let pace: keyof typeof PAUSE_MS | undefined = need;
    if (need !== "urgent" && isInDoubt && this.#answeringSince !== undefined) pace = "doubtful";
    else if (!this.trusted || mayRevive) pace ??= "idle";
    if (pace) this.#askAt(this.#askedAt + PAUSE_MS[pace]);
  }

  /**
   * Asks now, and resolves once the ledger has the answer, or the kubelet has failed to give one.
   *
   * @param options.ending Whether grants may end. Without it the question only looks for holders.
   */
  ask({ ending = true } = {}): Promise<void> {
    return this.#asking ??= this.#ask(ending).finally(() => this.#asking = undefined);
  }

  /** Takes in the checkpoint alone, which needs no waiting. Returns whether it could be read. */
  readCheckpoint(): boolean {
    const { source, clock, onAnswer } = this.#options;
    const named = source.checkpoint();
    if (named) onAnswer(this.#seeAll(named, clock.now()));
    return named !== undefined;
  }

  close(): void {
    this.#closed = true;
    this.#timer?.cancel();
    this.#stopWatching();
  }

  #askAt(at: number): void {
    if (this.#closed || (this.#timer && this.#timer.at <= at)) return;
    const { clock } = this.#options;
    this.#timer?.cancel();
    const cancel = clock.after(Math.max(0, at - clock.now()), () => {
      this.#timer = undefined;
      void this.ask();
    });
    this.#timer = { at, cancel };
  }

  async #ask(ending: boolean): Promise<void> {
    const { source, clock, onAnswer } = this.#options;
    const askedAt = clock.now();
    const run = source.run();
    if (ending) this.#askedAt = askedAt;
    const listed = run === undefined ? undefined : await source.list().catch(() => undefined);
    if (this.#closed) return;
    // Only one kubelet's unbroken answers count towards the time that it takes to believe them.
    if (run !== this.#run || (!listed && ending)) this.#answeringSince = undefined;
    this.#run = run;
    if (listed) {
      this.#answeringSince ??= askedAt;
      this.trusted ||= askedAt - Math.max(this.#answeringSince, this.#distrustedAt) >= TRUST_MS;
    }

    const named = source.checkpoint();
    const shown = [...named ?? [], ...listed?.map((holder) => ({ ...holder, holder })) ?? []];
    const unrecorded = this.#seeAll(shown, askedAt);
    this.#wasEmpty = !named && !listed?.length;
    if (ending) this.#endGrants({ askedAt, listed: keysOf(listed), named: keysOf(named) });
    onAnswer(unrecorded);
  }

  /** Notes each ID that the kubelet shows, and returns those that the ledger lacks. */
  #seeAll(all: readonly Shown[], askedAt: number): Shown[] {
    const { ledger } = this.#options;
    const unrecorded: Shown[] = [];
    for (const shown of all) {
      const { resource, id, holder } = shown;
      const held = ledger.find(resource, id);
      if (held === undefined) {
        unrecorded.push(shown);
        continue;
      }
      // A deleted pod stays in the checkpoint until its next write, so an old one revives nothing.
      const isFresh = this.#writtenAt >= Math.max(this.#endedAt, ledger.endedAt(held) ?? -Infinity);
      if (!holder && (held.holders.has(id) || !isFresh)) continue;
      const grantedAt = ledger.grantedAt(held, id) ?? askedAt;
      ledger.apply([{ type: "see", entry: held.entry, id, holder, grantedAt }]);
      this.#absences.delete(`${held.key} ${id}`);
    }
    return unrecorded;
  }

  #endGrants(answer: Answer): void {
    const { ledger, clock, nudge } = this.#options;
    const before = this.#absences;
    this.#absences = new Map();
    for (const held of ledger.live) {
      const { key, entry, holders } = held;
      const ids: string[] = [];
      for (const id of holders.keys()) {
        const grantedAt = ledger.grantedAt(held, id) ?? -Infinity;
        const shownAs = holderKey({ resource: entry.spec.name, id });
        if (answer.listed?.has(shownAs) || grantedAt > answer.askedAt) continue;
        const known = before.get(`${key} ${id}`);
        const absence = known?.grantedAt === grantedAt ? known : { grantedAt };
        const weighed = this.#weigh(shownAs, absence, answer);
        if (weighed === "ended") ids.push(id);
        else this.#absences.set(`${key} ${id}`, weighed);
      }
      if (ids.length === 0) continue;
      this.#endedAt = clock.now();
      ledger.apply([{ type: "end", entry, ids }]);
    }

    // A new checkpoint would settle a doubt in a moment, where the list takes twenty seconds.
    const isInDoubt = ({ grantedAt, missedSince }: Absence): boolean =>
      missedSince !== undefined && clock.now() >= grantedAt + ALLOCATING_MS;
    this.#awaitsCheckpoint = answer.named !== undefined &&
      [...this.#absences.values()].some(isInDoubt);
    if (this.#awaitsCheckpoint) nudge();
  }

  /**
   * What an answer adds to the absence of an ID that the list lacks, or "ended" if no pod holds it.
   */
  #weigh(key: string, absence: Absence, { listed, named }: Answer): Absence | "ended" {
    const { grantedAt, missedSince = Infinity } = absence;
    const now = this.#options.clock.now();
    if (named && !named.has(key) && this.#writtenAt >= grantedAt + ALLOCATING_MS) return "ended";
    // The list leaves out init containers. A checkpoint that is newer than the list has them, and
    // no longer has the pods that the kubelet forgot as it made the list.
    const isConfirmed = named?.has(key) && this.#writtenAt >= missedSince;
    const confirmedAt = isConfirmed ? now : absence.confirmedAt;
    if (!listed || now - (confirmedAt ?? -Infinity) < CONFIRMED_MS) {
      return { grantedAt, confirmedAt };
    }

    const isUnbroken = missedSince < Infinity && missedSince >= (this.#answeringSince ?? Infinity);
    const since = isUnbroken ? missedSince : now;
    return now - since >= TRUST_MS ? "ended" : { grantedAt, confirmedAt, missedSince: since };
  }
}

function keysOf(shown: readonly Shown[] | undefined): Set<string> | undefined {
  return shown && new Set(shown.map(holderKey));
}
