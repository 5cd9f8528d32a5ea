import { open } from "node:fs/promises";
import { run } from "nodeplug/daemon";
import { labConfig } from "./lab.ts";

await run(labConfig(open));
