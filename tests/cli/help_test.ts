import assert from "node:assert/strict";
import { test } from "node:test";
import { parseFlags } from "../../src/cli/command.ts";
import { DAEMON_COMMANDS } from "../../src/cli/daemon_commands.ts";
import { helpFor } from "../../src/cli/help.ts";
import { KUBECTL_PLUGIN } from "../../src/kubectl/application.ts";
import { NODE_RUNTIME, run, RUNTIMES } from "../support/process.ts";

const own = (name) => ({ load: async () => (await import(`../../src/cli/${name}.ts`))[name] });
const APPLICATIONS = {
  "nodeplug": { ...DAEMON_COMMANDS, check: own("check"), demo: own("demo") },
  "kubectl nodeplug": KUBECTL_PLUGIN.commands,
};

test("each command's help fits 80 columns, and has an example that parses", async () => {
  for (const [application, commands] of Object.entries(APPLICATIONS)) {
    for (const [name, { load }] of Object.entries(commands)) {
      const command = await load(), lines = helpFor(command, application, 80);
      assert.deepEqual(lines.filter(({ length }) => length > 80), []);
      assert.ok(command.examples.length > 0);
      for (const example of command.examples) {
        const [first, ...words] = example.replace(/ [<>] .*/, "").split(" ");
        assert.equal(first, name);
        parseFlags(words, command);
      }
      const headings = lines.filter((line) => /^Flags/.test(line));
      if ("devs" in command.flags) assert.equal(headings.at(-1), "Flags of other plugins:");
    }
  }
});

test("the top level lists the commands, and no flag", async () => {
  const { code, stdout } = await run([...RUNTIMES[NODE_RUNTIME], "--help"]);
  assert.deepEqual([code, stdout.match(/(?<=^ {2})\S+/gm)], [
    0,
    Object.keys(APPLICATIONS.nodeplug),
  ]);
});
