// What is really true of a lab's boards: who has left something on each, and who is wiping it. It sees only
// the containers that the runtime makes and the calls of the hook, and nothing of the daemon's own state.

/** Keeps the truth, and notes each breach of a promise in `faults`. */
export class Boards {
  faults = [];
  /** Each pod, with its `user`. Pods that share one allocation of a named claim are one user. */
  pods = [];
  #count;
  #isShared;
  /** For each board, the pods that have been on it since it was last wiped. */
  #dirt = new Map();
  #wipes = new Set();

  constructor(hardware, { isShared, count }) {
    this.#isShared = isShared;
    this.#count = count;
    for (const board of hardware) this.#dirt.set(board, new Set());
  }

  get dirty() {
    return [...this.#dirt].filter(([, pods]) => pods.size > 0).map(([board]) => board.name);
  }

  /** Who a pod that is made now will be, and whom it will have been beside. Ask before it is admitted. */
  nextUser(claim) {
    const live = this.pods.filter(({ pod }) => !pod.isGone).map(({ user }) => user);
    return live.find((user) => claim && user.claim === claim) ?? { claim, beside: new Set(live) };
  }

  add(pod, user) {
    this.pods.push({ pod, user, seen: 0, isDeleted: false });
  }

  /** Judges the containers that have started since the last look. It must come before any other change. */
  look() {
    for (const one of this.pods) {
      for (const { hardware } of one.pod.started.slice(one.seen)) {
        for (const board of hardware) this.#enter(one, board);
      }
      one.seen = one.pod.started.length;
    }
  }

  /** Notes a call of the hook by a process. Returns how to note its end. */
  beginWipe(board, process) {
    this.look();
    const dirt = this.#dirt.get(board), wipe = { board, process };
    for (const { pod } of this.pods) {
      const isOnIt = pod.containers.some(({ hardware }) => hardware.includes(board));
      if (isOnIt) this.faults.push(`${board.name} is wiped under a container of ${pod.name}`);
    }
    for (const { pod, isDeleted } of dirt) {
      if (isDeleted || pod.failure) continue;
      this.faults.push(`${board.name} is wiped before ${pod.name} has ended`);
    }
    if (this.#isBeingWiped(board)) this.faults.push(`${board.name} is wiped twice at once`);
    this.#wipes.add(wipe);
    return ({ isClean }) => {
      this.look();
      this.#wipes.delete(wipe);
      if (isClean && !process.isDead) dirt.clear();
      this.#count(process.isDead ? "wipeKilled" : isClean ? "wiped" : "wipeFailed");
    };
  }

  #isBeingWiped(board) {
    return [...this.#wipes].some((wipe) => wipe.board === board && !wipe.process.isDead);
  }

  /**
   * A shared board is wiped only when nobody has it, so a user may find the things of those before it while
   * their times overlap with no gap. A pod that is still waiting to start counts, as it holds a share too.
   */
  #companyOf(user, board) {
    const company = new Set([user]);
    const mayHoldIt = ({ pod }) =>
      pod.started.every(({ hardware }) => hardware.length === 0) ||
      pod.started.some(({ hardware }) => hardware.includes(board));
    for (const known of this.#isShared ? company : []) {
      for (const { user: other } of this.pods.filter(mayHoldIt)) {
        if (known.beside.has(other) || other.beside.has(known)) company.add(other);
      }
    }
    return company;
  }

  #enter(one, board) {
    const { pod, user } = one, dirt = this.#dirt.get(board);
    if (this.#isBeingWiped(board)) {
      this.faults.push(`${pod.name} starts on ${board.name} in a wipe`);
    }
    const company = this.#companyOf(user, board);
    if (dirt.size > 0 && ![...dirt].some((other) => company.has(other.user))) {
      this.faults.push(`${pod.name} finds what ${[...dirt][0].pod.name} left on ${board.name}`);
    }
    const hasCompany = [...dirt].some((other) => other !== one);
    this.#count(
      dirt.has(one) ? "restarted" : hasCompany ? "shared" : board.wasUsed ? "reused" : "first",
    );
    board.wasUsed = true;
    dirt.add(one);
  }
}
