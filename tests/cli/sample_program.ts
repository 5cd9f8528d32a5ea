// A program for program_test.ts. Its boards are links in the folder LAB, and its hooks act on files there.
import { appendFileSync, existsSync, readFileSync, rmSync } from "node:fs";
import process from "node:process";
import { setTimeout as sleep } from "node:timers/promises";
import { run } from "../../daemon.ts";

const { LAB, MORE_KEYS = "{}" } = process.env;
const textOf = (name) => existsSync(`${LAB}/${name}`) ? readFileSync(`${LAB}/${name}`, "utf8") : "";

await run({
  domain: "lab.io",
  resources: {
    board: {
      path: `${LAB}/board-*`,
      // It answers later than a first scan waits.
      health: async () => textOf("ill") && await sleep(700, textOf("ill")),
      release({ id }) {
        appendFileSync(`${LAB}/released`, `${id}\n`);
        if (textOf("stuck")) throw new Error(textOf("stuck"));
      },
      preStart() {
        const stray = textOf("stray");
        rmSync(`${LAB}/stray`, { force: true });
        if (stray === "promise") void Promise.reject(new Error("A stray promise"));
        if (stray === "timer") {
          setTimeout(() => {
            throw new Error("A stray timer");
          });
        }
      },
      ...JSON.parse(MORE_KEYS),
    },
    seat: { devices: async () => await sleep(50, [{ id: "s1" }]) },
  },
});
