// `nodeplug devices`: a table of this node's hardware, with the state of each device and its pod.

import { hardwareIn } from "../report/answers.ts";
import { complain } from "../terminal/messages.ts";
import type { Command, Invocation } from "./command.ts";
import { DEVICES_FLAGS, type DevicesReport, printDevices } from "./devices_output.ts";
import { DAEMON_FLAGS, NoConfigError } from "./flags.ts";
import { printJson, wantsJson } from "./output.ts";
import { ownView } from "./own_view.ts";

const FLAGS = { ...DEVICES_FLAGS, ...DAEMON_FLAGS } as const;

export const devices: Command<typeof FLAGS> = {
  usage: "devices [FLAGS]",
  about:
    "Lists this node's devices, with the state of each and the pod that has it. It asks the running " +
    "daemon. Given a config, or with no daemon, it shows what serve would offer.",
  examples: ["devices", "devices --all --config config.yaml"],
  flags: FLAGS,
  async run(invocation) {
    const { flags, application } = invocation, isJson = wantsJson(flags);
    const report = await reportFor(invocation),
      { daemon, hardware, unoffered, holdersUnknown } = report;
    if (isJson) {
      await printJson(report);
      return 0;
    }
    const lines = [...hardware, ...unoffered];
    await printDevices(lines, { command: application, isWide: flags.output === "wide" });
    if (!daemon && hardware.length > 0) complain("This is a dry run, not a daemon's view");
    else if (holdersUnknown) complain(`Holders are not shown: ${holdersUnknown}`);
    return 0;
  },
};

async function reportFor(invocation: Invocation<typeof FLAGS>) {
  const { flags } = invocation;
  const explanation = await ownView("devices", invocation).then(
    ({ explanation }) => explanation,
    (error) => {
      // On a host that has no config yet, all of the hardware is what no resource offers.
      if (flags.all && error instanceof NoConfigError) return undefined;
      throw error;
    },
  );
  const hardware = explanation ? hardwareIn([{ node: undefined, answer: explanation }]) : [];
  const unoffered = flags.all
    ? await (await import("./unoffered.ts")).findUnoffered(flags, hardware)
    : [];
  const { daemon, holdersUnknown } = explanation ?? {};
  return { daemon, hardware, unoffered, holdersUnknown } satisfies DevicesReport;
}
