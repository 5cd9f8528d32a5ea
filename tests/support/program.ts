// A rig whose daemon runs in a program with hooks.
import { loadConfig } from "../../src/config/load.ts";
import { readProgram } from "../../src/hooks/program.ts";
import { hooksFor } from "../../src/hooks/program_hooks.ts";
import { startRig } from "./rig.ts";

/** Starts a program that has these resources in the domain "t.io". */
export function startProgram(resources, host, { more, ...options } = {}) {
  const program = readProgram({ domain: "t.io", resources });
  return startRig(loadConfig({ program: program.config, env: {} }), host, {
    checkpoint: true,
    ...options,
    more: { ...more, createHooks: hooksFor(program) },
  });
}

/** A hook whose calls a test ends by hand. Each call has its `device`, `signal`, `resolve` and `reject`. */
export function manualHook() {
  const calls = [];
  const hook = (device, signal) =>
    new Promise((resolve, reject) => calls.push({ device, signal, resolve, reject }));
  return Object.assign(hook, { calls });
}
