// `nodeplug demo`: first why nodeplug exists, on a made-up host, and then what it finds on this
// one.

import type { Command } from "./command.ts";
import { showRealHost } from "./demo_host.ts";
import { showSwap } from "./demo_swap.ts";
import { HOST_FLAGS } from "./flags.ts";

export const demo: Command<typeof HOST_FLAGS> = {
  usage: "demo [FLAGS]",
  about:
    "Shows two sticks swap their numbers on a made-up host, and each pod keep its own. It then lists " +
    "this host's real devices. It needs no root and no cluster, and opens no device.",
  examples: ["demo"],
  flags: HOST_FLAGS,
  async run({ flags, signal }) {
    await showSwap();
    await showRealHost(flags, signal);
    return 0;
  },
};
