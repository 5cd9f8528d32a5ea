// The text of `explain`, for tests that look for what it says and not for where its lines break.
import { explanationOf } from "../../src/explain/explanation.ts";
import { explanationLines } from "../../src/terminal/explanation_text.ts";
import { config } from "./rig.ts";

/** What `nodeplug explain` prints of an explanation, before its last line. */
export function textOf(answer, { columns = 80, isVerbose = false } = {}) {
  return [...explanationLines([{ node: undefined, answer }], { columns, isVerbose })].join("\n");
}

/** Some text on one line, with single spaces. */
export const unwrapped = (text) => text.replace(/\s+/g, " ");

/** The explanation of a rig's running daemon. `rig.explain` is a dry run. */
export async function ownExplanation(rig) {
  const outline = await rig.during(rig.daemon.explain({ config: config({}), daemon: {} }));
  return await rig.during(explanationOf(outline));
}
