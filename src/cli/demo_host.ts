// The second part of the demo: the daemon serves what `scan` finds on this host to an embedded
// kubelet.

import { explanationOf } from "../explain/explanation.ts";
import { toYaml } from "../scan/render.ts";
import { survey } from "../scan/survey.ts";
import type { Values } from "./command.ts";
import { heading, say, showDevices } from "./demo_text.ts";
import { ANY_HOST, serveEmbedded } from "./embedded.ts";
import type { HOST_FLAGS } from "./flags.ts";
import { hostOf } from "./setup.ts";

/** Shows this host's devices, with a pretend pod on one of them. */
export async function showRealHost(
  flags: Values<typeof HOST_FLAGS>,
  signal: AbortSignal,
): Promise<void> {
  const entries = await survey(hostOf(flags));
  const hasAny = entries.some(({ status }) => status === "offered");
  heading("5. This host's real devices");
  const found = hasAny
    ? 'These are what "nodeplug scan" would offer here.'
    : '"nodeplug scan" finds nothing to offer here, so /dev/zero stands in.';
  say(
    `${found} They are served to an embedded kubelet with one pretend pod, and no device is opened.`,
  );
  const ms = await serveEmbedded(hasAny ? toYaml(entries) : ANY_HOST, {
    flags,
    signal,
    async whileHeld(daemon, config) {
      showDevices(await explanationOf(await daemon.explain({ config, daemon: undefined })));
    },
  });
  say(`The kubelet has restarted, and had every resource back in ${ms} ms.`);
  say('Next, "nodeplug scan > config.yaml" writes a config for this host.');
}
