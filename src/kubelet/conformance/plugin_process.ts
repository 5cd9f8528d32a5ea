/** Characters of output that are kept, to be shown after a failure. */
export const OUTPUT_KEPT = 2000;

/** A running copy of the plugin under test. */
export interface Run {
  /** Resolves to how it ended, such as "exit code 1", or to undefined if it ended well. */
  readonly ended: Promise<string | undefined>;
  /** Asks it to stop, as with SIGTERM. */
  terminate(): void;
  /** Ends it and all that it started, as with SIGKILL. */
  kill(): Promise<void>;
}

/** Starts a copy of the plugin, and passes on what it writes. */
export type Launch = (onOutput: (text: string) => void) => Run;

/** The newest copy of the plugin. Nothing that an earlier copy does or writes shows here. */
export class PluginProcess {
  /** How it ended, if it has. */
  exit: { readonly fault: string | undefined } | undefined;
  /** The end of what it has written. */
  output = "";
  readonly #launch: Launch;
  readonly #onExit: () => void;
  #run: Run | undefined;
  #launches = 0;

  constructor(launch: Launch, onExit: () => void) {
    this.#launch = launch;
    this.#onExit = onExit;
  }

  get running(): boolean {
    return this.#run !== undefined && this.exit === undefined;
  }

  /** Says that it has exited and how, or is undefined if it has not. */
  get ending(): string | undefined {
    return this.exit && `it exited (${this.exit.fault ?? "exit code 0"})`;
  }

  /** Launches a copy. The one before must have been killed. */
  start(): void {
    const launch = ++this.#launches;
    this.exit = undefined;
    this.output = "";
    this.#run = this.#launch((text) => {
      if (launch === this.#launches) this.output = (this.output + text).slice(-OUTPUT_KEPT);
    });
    void this.#run.ended.then((fault) => {
      if (launch === this.#launches) this.exit = { fault };
      this.#onExit();
    });
  }

  terminate(): void {
    this.#run?.terminate();
  }

  async kill(): Promise<void> {
    await this.#run?.kill();
    this.#run = undefined;
  }
}
