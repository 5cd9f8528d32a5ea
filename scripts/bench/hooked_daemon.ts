// A program that serves the benchmark's config with all five hooks on each resource. They return at
// once, so whatever it costs beyond the daemon is spent in nodeplug's own code.
import { readFileSync } from "node:fs";
import process from "node:process";
import { type HostDevice, type ResourceHooks, run } from "../../daemon.ts";

const HOOKS: ResourceHooks<HostDevice> = {
  health() {},
  release() {},
  prefer: () => [],
  allocate() {},
  preStart() {},
};

// The benchmark writes each resource as one line of JSON. The file's domain is taken when `run`
// reads it.
const text = readFileSync(process.argv[process.argv.indexOf("--config") + 1] ?? "", "utf8");
const resources = [...text.matchAll(/^ {2}(\S+): (.*)$/gm)]
  .map(([, name, keys = ""]) => [name, { ...JSON.parse(keys), ...HOOKS }]);

await run({ resources: Object.fromEntries(resources) });
