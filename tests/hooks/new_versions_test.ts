// A release that is owed while the program, and so its resources, are replaced.
import assert from "node:assert/strict";
import { test } from "node:test";
import { manualHook, NOTICE_MS, program, recordingRelease, startLab } from "./lab.ts";

const BY_PATH = { path: "/dev/ttyUSB*" };
/** The resources of each later version. The first of them has the phone. */
const VERSIONS = {
  "renames its resource": (phone) => ({ handset: phone }),
  "puts another resource first": (phone) => ({ handset: phone, phone }),
  "selects it by its path": ({ release, dra }) => ({ phone: { ...BY_PATH, release, dra } }),
  "changes its mode": (phone) => ({ phone: { ...phone, dra: !phone.dra } }),
  "shares it": (phone) => ({ phone: { ...phone, count: 2 } }),
};

for (const dra of [false, true]) {
  for (const [change, resourcesOf] of Object.entries(VERSIONS)) {
    test(`with dra ${dra}, a version that ${change} releases a phone after its old pod`, async () => {
      const { wiped, release } = recordingRelease();
      await using lab = await startLab({ dra, release });
      const pod = await lab.take(), old = lab.plugin;
      const resources = resourcesOf(program({ dra, release }).resources.phone);
      await lab.startPlugin({ domain: "t.io", resources });
      await old.stop();
      await lab.clock.advance(60_000);
      await pod.restart();
      assert.deepEqual([pod.waiting, wiped], [undefined, []]);
      await pod.end();
      await lab.clock.advance(6 * NOTICE_MS);
      assert.deepEqual(wiped, ["/dev/ttyUSB0"]);
      const next = await lab.admit({ [Object.keys(resources)[0]]: 1 });
      assert.deepEqual([next.waiting, wiped.length], [undefined, 1]);
    });
  }
}

test("two versions that serve one phone under different names release it once between them", async () => {
  const release = manualHook();
  await using lab = await startLab({ release });
  const pod = await lab.take();
  const { phone } = program({ release }).resources;
  await lab.startPlugin({ domain: "t.io", resources: { handset: phone } });
  await pod.end();
  await lab.clock.advance(60_000);
  assert.equal(release.calls.length, 1);
  release.calls[0].resolve();
  await lab.clock.advance(60_000);
  assert.equal(release.calls.length, 1);
});
