import type { Clock } from "../core/clock.ts";
import { holderKey, type HolderSource, type Shown } from "../model/holder.ts";
import { heldBy, withoutIds } from "../model/responses.ts";
import { withoutStale } from "../model/stale.ts";
import type { Booking, Sighting } from "./booking.ts";
import type { Ledger } from "./ledger.ts";

/** A kubelet that has just started lists no pods, so a list is believed only after this long. */
export const TRUST_MS = 20_000;
/** The kubelet writes its checkpoint only once all of a container's Allocates have returned. */
export const ALLOCATING_MS = 2000;
/** An ID that a checkpoint has confirmed is not doubted for this long, or asking would never end. */
const CONFIRMED_MS = 1000;
/** How often to ask while hardware waits, while a doubt runs its course, and while only a list does. */
const PAUSE_MS = { urgent: 2000, doubtful: 5000, idle: 30_000 } as const;

/** The keys of the IDs in the kubelet's list and in its checkpoint, of each that could be had. */
interface Answer {
  readonly askedAt: number;
  readonly listed: Set<string> | undefined;
  readonly named: Set<string> | undefined;
}

/** Options for {@linkcode Holders}. */
export interface HoldersOptions {
  readonly source: HolderSource;
  readonly ledger: Ledger;
  readonly clock: Clock;
  /** Is given the IDs that the ledger does not know, after each answer. */
  readonly onAnswer: (unrecorded: readonly Shown[]) => void;
  /** Makes the kubelet write its checkpoint, which it does for any list that it is sent. */
  readonly nudge: () => void;
}

/**
 * Learns from the kubelet which grants have ended. No call tells a plugin that, so it asks, but only
 * while something waits on the answer.
 */
export class Holders {
  /** Whether every ID that a pod holds is known to be in the ledger. */
  trusted = false;
  readonly #options: HoldersOptions;
  readonly #stopWatching: () => void;
  #asking: Promise<void> | undefined;
  #askedAt = -Infinity;
  #run: string | undefined;
  #answeringSince: number | undefined;
  #doubtedAt = -Infinity;
  #writtenAt = -Infinity;
  #doubtful = false;
  #nudged = false;
  #blind = false;
  #timer: { at: number; cancel: () => void } | undefined;
  #closed = false;

  constructor(options: HoldersOptions) {
    this.#options = options;
    this.#stopWatching = options.source.watchCheckpoint(() => {
      this.#writtenAt = options.clock.now();
      if (this.#nudged) this.#askAt(this.#writtenAt);
    });
  }

  /** How to let nodeplug ask, if it has no way to. It follows a reason that names a holder. */
  get advice(): string {
    const { socket } = this.#options.source;
    return this.#options.source.run() === undefined
      ? `; nodeplug cannot ask the kubelet, so mount ${socket}`
      : "";
  }

  /** Notes that another instance or config may have granted IDs that the ledger lacks. */
  doubt(): void {
    this.trusted = false;
    this.#askAt(this.#doubtedAt = this.#options.clock.now());
  }

  /** Asks again in a while if there is cause to. */
  schedule(need: "urgent" | "idle" | undefined): void {
    const answering = this.#answeringSince !== undefined;
    const pace = need !== "urgent" && answering && (this.#doubtful || !this.trusted)
      ? "doubtful"
      : need ?? (this.trusted && !this.#mayRevive() ? undefined : "idle");
    if (pace) this.#askAt(this.#askedAt + PAUSE_MS[pace]);
  }

  /** Asks now. With `ending` off, it only looks for holders, at a cost that follows the pods. */
  ask({ ending = true } = {}): Promise<void> {
    return this.#asking ??= this.#ask(ending).finally(() => this.#asking = undefined);
  }

  /** Takes in the checkpoint alone, which needs no waiting. Returns whether it could be read. */
  readCheckpoint(): boolean {
    const { source, clock, onAnswer } = this.#options, named = source.checkpoint();
    if (named) onAnswer(this.#seeAll(named, clock.now()));
    return named !== undefined;
  }

  /** Notes that a pod holds an ID, which brings its grant back if that had ended. */
  see(booking: Booking, id: string, sighting: Sighting): void {
    const { ledger } = this.#options;
    if (booking.entry.ended || booking.entry.onlyClaimed) ledger.put(heldBy(booking.entry, true));
    const before = booking.sightings.get(id);
    booking.sightings.set(id, sighting);
    if (!before || before.holder?.pod !== sighting.holder?.pod) ledger.changed.add(booking);
  }

  close(): void {
    this.#closed = true;
    this.#timer?.cancel();
    this.#stopWatching();
  }

  /** Whether a grant ended on lists that showed no holder at all, as while the API server is away. */
  #mayRevive(): boolean {
    return this.#blind && this.#options.ledger.ended.size > 0;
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
    const askedAt = clock.now(), run = source.run();
    if (ending) this.#askedAt = askedAt;
    const listed = run === undefined ? undefined : await source.list().catch(() => undefined);
    if (this.#closed) return;
    // Only one kubelet's unbroken answers count towards the time that it takes to believe them.
    if (run !== this.#run || (!listed && ending)) this.#answeringSince = undefined;
    this.#run = run;
    if (listed) {
      this.#answeringSince ??= askedAt;
      this.trusted ||= askedAt - Math.max(this.#answeringSince, this.#doubtedAt) >= TRUST_MS;
    }

    const named = source.checkpoint();
    const unrecorded = this.#seeAll([
      ...named ?? [],
      ...listed?.map((h) => ({ ...h, holder: h })) ?? [],
    ], askedAt);
    this.#blind = !named && !listed?.length;
    if (ending) this.#end({ askedAt, listed: keysOf(listed), named: keysOf(named) });
    onAnswer(unrecorded);
  }

  /** Notes each ID that the kubelet shows, and returns those that the ledger lacks. */
  #seeAll(all: readonly Shown[], askedAt: number): Shown[] {
    return all.filter(({ resource, id, holder }) => {
      const booking = this.#options.ledger.find(resource, id);
      if (booking === undefined) return true;
      const grantedAt = booking.sightings.get(id)?.grantedAt;
      // A deleted pod stays in the checkpoint until its next write.
      const isNews = grantedAt === undefined && this.#writtenAt >= booking.endedAt;
      if (holder || isNews) this.see(booking, id, { grantedAt: grantedAt ?? askedAt, holder });
    });
  }

  #end(answer: Answer): void {
    const { ledger, clock, nudge } = this.#options, now = clock.now();
    this.#doubtful = this.#nudged = false;
    for (const booking of ledger.live()) {
      const { resource, sightings, entry } = booking, before = sightings.size;
      for (const [id, sighting] of sightings) {
        if (this.#hasEnded(holderKey({ resource, id }), sighting, answer)) sightings.delete(id);
      }
      if (sightings.size === before) continue;
      booking.endedAt = now;
      const held = new Set(entry.responses.length > 1 || entry.stale ? booking.pluginIds() : []);
      const isOver = (id: string): boolean => !held.has(id);
      const responses = withoutIds(entry.responses, isOver);
      ledger.put(heldBy({ ...withoutStale(entry, isOver), responses }, sightings.size > 0));
      ledger.changed.add(booking);
    }
    if (this.#nudged) nudge();
  }

  /** Whether an answer shows that no pod holds an ID. Notes any doubt that it leaves. */
  #hasEnded(key: string, sighting: Sighting, { askedAt, listed, named }: Answer): boolean {
    const { grantedAt, missedSince = Infinity } = sighting, now = this.#options.clock.now();
    if (listed?.has(key) || grantedAt > askedAt) return false;
    const settledAt = grantedAt + ALLOCATING_MS;
    if (named && !named.has(key) && this.#writtenAt >= settledAt) return true;
    // The list leaves out init containers. A checkpoint that is newer than the list has them, and
    // no longer has the pods that the kubelet forgot as it made the list.
    const isConfirmed = named?.has(key) === true && this.#writtenAt >= missedSince;
    if (isConfirmed) sighting.confirmedAt = now;
    if (!listed || now - (sighting.confirmedAt ?? -Infinity) < CONFIRMED_MS) {
      sighting.missedSince = undefined;
      return false;
    }
    const isUnbroken = missedSince < Infinity && missedSince >= (this.#answeringSince ?? Infinity);
    sighting.missedSince = isUnbroken ? missedSince : now;
    if (now - sighting.missedSince >= TRUST_MS) return true;
    this.#doubtful = true;
    this.#nudged ||= named !== undefined && now >= settledAt;
    return false;
  }
}

function keysOf(shown: readonly Shown[] | undefined): Set<string> | undefined {
  return shown && new Set(shown.map(holderKey));
}
