import process from "node:process";
import { DEFAULT_PLUGIN_DIRECTORY, serve } from "nodeplug";
import { cardPlugin } from "./vendor.ts";

const [pluginDirectory = DEFAULT_PLUGIN_DIRECTORY, root = "/"] = process.argv.slice(2);
const stop = new AbortController();
process.on("SIGTERM", () => stop.abort());

await serve(cardPlugin({ root, onMiss: console.warn }), {
  pluginDirectory,
  signal: stop.signal,
  logger: console,
});
