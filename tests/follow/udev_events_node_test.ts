// Sending udev's events, as far as it goes with no privilege. Plain files stand for the network namespaces.
import assert from "node:assert/strict";
import { linkSync, mkdirSync, writeFileSync } from "node:fs";
import { test } from "node:test";
import { createKernel } from "../../src/follow/linux/kernel.ts";
import { temporaryFolder } from "../support/serving.ts";

test("a pod's network namespace is entered, unless it is the host's", async () => {
  using folder = temporaryFolder();
  const proc = `${folder.path}/proc`;
  for (const pid of [1, 2, 3]) {
    mkdirSync(`${proc}/${pid}/ns`, { recursive: true });
    writeFileSync(`${proc}/${pid}/cgroup`, `0::/container-${pid}`);
  }
  writeFileSync(`${proc}/1/ns/net`, "");
  linkSync(`${proc}/1/ns/net`, `${proc}/2/ns/net`);
  writeFileSync(`${proc}/3/ns/net`, "");

  const kernel = createKernel(folder.path, { version: 2, directory: folder.path });
  await kernel.sendEvents({ id: "container-2", pid: 2 }, []);
  await assert.rejects(kernel.sendEvents({ id: "container-3", pid: 3 }, []), { code: "EINVAL" });
});
