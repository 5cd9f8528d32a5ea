// Starts and ends the plugin that `nodeplug check` tests. Nothing that it starts outlives `check`.

import { spawn } from "node:child_process";
import process from "node:process";
import type { Run } from "../kubelet/conformance/plugin_process.ts";

/** Starts a command in a process group of its own, so that all it starts can be ended with it. */
export function launch(words: readonly string[], onOutput: (text: string) => void): Run {
  const [program = "", ...args] = words;
  const child = spawn(program, args, { detached: true, stdio: ["ignore", "pipe", "pipe"] });
  for (const stream of [child.stdout, child.stderr]) {
    stream?.setEncoding("utf8").on("data", onOutput);
  }
  let killed = false;
  const send = (signal: NodeJS.Signals): void => {
    try {
      if (child.pid !== undefined && !killed) process.kill(-child.pid, signal);
    } catch { /* The whole group has ended already. */ }
  };
  const kill = (): void => {
    send("SIGKILL");
    killed = true;
    process.off("exit", kill);
  };
  process.on("exit", kill);

  const outcome = (event: "exit" | "close"): Promise<string | undefined> =>
    new Promise((resolve) => {
      child.on("error", ({ message }) => resolve(message));
      child.on(event, (code: number | null, signal: string | null) => {
        // A wrapper such as a shell or npx passes SIGTERM on, and dies of it or reports it as 143.
        const clean = code === 0 || code === 143 || signal === "SIGTERM";
        resolve(clean ? undefined : signal ?? `exit code ${code}`);
      });
    });
  const exited = outcome("exit");
  return {
    // Its pipes close only when the plugin behind any wrapper has gone too.
    ended: outcome("close"),
    terminate: () => send("SIGTERM"),
    async kill() {
      kill();
      await exited;
      child.stdout?.destroy();
      child.stderr?.destroy();
    },
  };
}
