import process from "node:process";
import { DEFAULT_PLUGIN_DIRECTORY, serve } from "nodeplug";

const stop = new AbortController();
process.on("SIGTERM", () => stop.abort());

await serve({
  resource: "example.com/zero",
  // Two IDs for one device file let two containers have it at once.
  devices: [{ id: "zero-0", nodes: ["/dev/zero"] }, { id: "zero-1", nodes: ["/dev/zero"] }],
}, {
  pluginDirectory: process.argv[2] ?? DEFAULT_PLUGIN_DIRECTORY,
  signal: stop.signal,
  logger: console,
});
