// Runs the daemon where it could leak or run out of something. `sudo npm run soak` takes about 13
// minutes. It uses the test kubelet and a made-up host, as bench/main.ts does. `--stage` picks from
// the stages below, and the file of each in bench/soak opens with its method.
//
//   watches   The daemon serves on when it can have no inotify watches.
//   churn     Nothing is lost or grows under heavy load. `--rounds` sets its length.
//   limits    The largest configs fit in memory, and larger ones are refused.
//   steady    Nothing grows in an hour of light load. `--minutes` sets its length.
//
// `steady` runs only when it is named. `churn` and `limits` run in a memory cgroup of
// `--limit-mib`, which is by default the chart's limit. `--daemon` gives another command in place
// of build/nodeplug.
import process from "node:process";
import { parseArgs } from "node:util";
import { messageOf } from "../src/core/errors.ts";
import { DAEMON_OPTION, needRoot, pick, wholeNumber, words } from "./bench/flags.ts";
import { churn } from "./bench/soak/churn.ts";
import type { Settings } from "./bench/soak/daemon.ts";
import { atTheLimits, explainBeside } from "./bench/soak/limits.ts";
import { steady } from "./bench/soak/steady.ts";
import { withoutWatches } from "./bench/soak/watches.ts";
import { interrupted } from "./bench/waiting.ts";

const MOST_DEVICES = { resources: 200, devices: 10_000, count: 12 };
const MOST_RESOURCES = { resources: 500, devices: 1000, count: 12 };
const MOST_OF_BOTH = { resources: 500, devices: 10_000, count: 12 };

/** Each part has a daemon of its own, so that one that fails does not hide the next. */
const STAGES = {
  watches: [withoutWatches],
  churn: [churn],
  limits: [
    (settings: Settings) => atTheLimits(settings, MOST_DEVICES),
    (settings: Settings) => atTheLimits(settings, MOST_RESOURCES),
    (settings: Settings) => atTheLimits(settings, MOST_OF_BOTH),
    explainBeside,
  ],
  steady: [steady],
};
/** `steady` takes an hour, so it runs only when it is named. */
const USUAL_STAGES = ["watches", "churn", "limits"];

const { values } = parseArgs({
  options: {
    daemon: DAEMON_OPTION,
    stage: { type: "string", multiple: true, default: USUAL_STAGES },
    rounds: { type: "string", default: "100" },
    minutes: { type: "string", default: "60" },
    "limit-mib": { type: "string", default: "128" },
  },
});
const settings = {
  program: words(values.daemon),
  limitMiB: wholeNumber(values["limit-mib"], 1),
  rounds: wholeNumber(values.rounds, 5),
  minutes: wholeNumber(values.minutes, 5),
};

needRoot();
for (const stage of pick(Object.keys(STAGES) as (keyof typeof STAGES)[], values.stage)) {
  console.log(`\nStage ${stage}`);
  for (const part of STAGES[stage]) {
    await part(settings).catch((error) => {
      interrupted.throwIfAborted();
      console.log(`FAILED: ${messageOf(error)}`);
      process.exitCode = 1;
    });
  }
}
