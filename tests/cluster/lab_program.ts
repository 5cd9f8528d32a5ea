// The lab's board of examples/lab.ts three times over: in each mode, and once without its release hook.
import { open } from "node:fs/promises";
import { run } from "../../daemon.ts";
import { labConfig } from "../../examples/lab.ts";

const { domain, resources: { board } } = labConfig(open);

await run({
  domain,
  resources: {
    plugin: { ...board, path: "/dev/test-plugin" },
    claimed: { ...board, path: "/dev/test-claimed", dra: true },
    unwiped: { ...board, path: "/dev/test-unwiped", release: undefined },
  },
});
