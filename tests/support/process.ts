import { spawn } from "node:child_process";
import { once } from "node:events";
import process from "node:process";
import { createInterface } from "node:readline";
import { setTimeout } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { Changes } from "../../src/core/changes.ts";
import { patience } from "./serving.ts";

export const ROOT = fileURLToPath(new URL("../..", import.meta.url)).replace(/\/$/, "");

/** The three ways to run nodeplug. */
export const RUNTIMES = {
  tsx: [
    process.execPath,
    "--import",
    `${ROOT}/node_modules/tsx/dist/loader.mjs`,
    `${ROOT}/src/cli/main.ts`,
  ],
  deno: [`${ROOT}/node_modules/deno/deno`, "run", "-A", `${ROOT}/src/cli/main.ts`],
  // NODEPLUG names another compiled form, such as build/nodeplug.cjs for the first Node on the PATH.
  executable: [process.env.NODEPLUG ?? `${ROOT}/build/nodeplug`],
};

/** How to run nodeplug on Node: as the executable that ships, unless this Node cannot make it. */
export const NODE_RUNTIME = process.env.NODEPLUG_NO_EXECUTABLE ? "tsx" : "executable";

/**
 * The flags that keep a daemon inside a test's folder, away from the host's own CDI specs. It looks
 * for the kubelet's other sockets beside the plugin directory, so that is one level down.
 */
export function placesIn(folder) {
  return ["--plugin-directory", `${folder}/plugins`, "--cdi-directory", `${folder}/cdi`];
}

/** Starts a command that is killed at the end of the block. */
export function start([program, ...args], { env, cwd } = {}) {
  const child = spawn(program, args, { cwd, env: { ...process.env, ...env } });
  const changes = new Changes(), lines = [];
  let stderr = "", hasEnded = false;
  createInterface(child.stdout).on("line", (line) => (lines.push(line), changes.notify()));
  child.stderr.on("data", (text) => stderr += text);
  const ended = once(child, "close").then(([code]) => ({ code, stdout: lines.join("\n"), stderr }));
  child.on("close", () => (hasEnded = true, changes.notify()));
  const stop = (signal) => (child.kill(signal), ended);
  return {
    ...{ child, lines, ended, stop, [Symbol.asyncDispose]: () => stop("SIGKILL") },
    /** Resolves to the `nth` JSON line that matches. Fails at once if the command ends without it. */
    async logged(pattern, nth = 1) {
      const find = () => lines.filter((line) => pattern.test(line))[nth - 1];
      await changes.until(() => find() || hasEnded, patience()).catch(() => {});
      if (!find()) {
        throw new Error(`Nothing matched ${pattern} in:\n${lines.join("\n")}\n${stderr}`);
      }
      return JSON.parse(find());
    },
  };
}

export const run = (words, options) => start(words, options).ended;

/** Retries until `work` stops throwing. It is for state that announces no change. */
export async function eventually(work, { tries = 500, everyMs = 20 } = {}) {
  while (true) {
    try {
      return await work();
    } catch (error) {
      if (--tries === 0) throw error;
      await setTimeout(everyMs);
    }
  }
}
