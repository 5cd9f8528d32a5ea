// What the stages of the soak share: their settings, a daemon whose log can be read, and a replug.
import { createInterface } from "node:readline";
import { DAEMON_FLAGS, type Subject } from "../subject.ts";
import { bounded, sleep } from "../waiting.ts";

/** What each stage of the soak is given. */
export interface Settings {
  /** The daemon's command, with no flags. */
  readonly program: readonly string[];
  readonly limitMiB: number;
  readonly rounds: number;
  readonly minutes: number;
}

/** The daemon's log. */
export interface Log {
  readonly lines: readonly string[];
  /** Waits for a line that has `text`, among those that come after this call. */
  next(text: string): Promise<string>;
}

/** Starts the kubelet and the daemon, with its probes on, and waits for the first lists. */
export async function startDaemon(subject: Subject, command: readonly string[]): Promise<Log> {
  await subject.kubelet.start();
  const child = subject.launch([...command, ...DAEMON_FLAGS, "--listen", "127.0.0.1:0"], "pipe");
  const lines: string[] = [];
  createInterface(child.stdout as NodeJS.ReadableStream).on("line", (line) => lines.push(line));
  await subject.listed();
  return {
    lines,
    next(text) {
      const from = lines.length;
      return bounded(`log "${text}"`, async (signal) => {
        while (true) {
          const found = lines.slice(from).find((line) => line.includes(text));
          if (found !== undefined) return found;
          await sleep(20);
          signal.throwIfAborted();
          subject.pid(); // Throws if the daemon has ended.
        }
      });
    },
  };
}

/** Unplugs the machine's last device and plugs it in again, and waits for both lists. */
export async function replug(subject: Subject): Promise<void> {
  const { unplug, plug } = subject.prepareReplug();
  await unplug();
  await plug();
}
