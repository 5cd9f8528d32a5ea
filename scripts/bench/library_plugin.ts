// A plugin that is written with the library, to be measured beside the daemon. It takes a subject's
// config, plugin directory and host root.
import { load } from "js-yaml";
import { readFileSync } from "node:fs";
import process from "node:process";
import { type ResourceConfig, watchDevices } from "../../discovery.ts";
import { serve } from "../../mod.ts";

const [config = "", pluginDirectory = "", root = ""] = process.argv.slice(2);
const { domain, resources } = load(readFileSync(config, "utf8")) as {
  domain: string;
  resources: Record<string, ResourceConfig>;
};
await Promise.all(
  Object.entries(resources).map(([name, resource]) =>
    serve(
      { resource: `${domain}/${name}`, devices: watchDevices(resource, { root }) },
      { pluginDirectory },
    )
  ),
);
