// Two requests of one claim must not put different things at one container path.
import assert from "node:assert/strict";
import { test } from "node:test";
import { claimsIn } from "../../src/model/binding.ts";
import { listClaims } from "../support/claims.ts";
import { hostWith, startRig, STATE } from "../support/rig.ts";

/** A claim with one request for each of the first two devices that are published. */
async function twoRequests(resources, requests = ["one", "two"]) {
  const host = hostWith("/dev/a", "/dev/b", "/dev/ctl", "/dev/dir/a");
  for (const path of ["/opt/a", "/opt/b"]) host.plug(path, { type: "dir" });
  const rig = await startRig(withDra(resources), host);
  await rig.settle(100);
  const devices = rig.claims.free().slice(0, 2).map((one, i) => ({ ...one, request: requests[i] }));
  return Object.assign(rig, { pod: rig.claims.allocate(devices) });
}

const withDra = (resources) =>
  Object.fromEntries(Object.entries(resources).map(([name, keys]) => [name, `${keys}, dra: true`]));
const at = (path, containerPath) => `path: '${path}', containerPath: '${containerPath}'`;
const mount = (name) =>
  `path: /dev/${name}, mounts: [{ path: /opt/${name}, containerPath: /lib/x }]`;

const CLASHES = {
  "each counts {index} from 0": [{ r: at("/dev/[ab]", "/dev/x{index}") }],
  "two resources have one path": [{ a: at("/dev/a", "/dev/x"), b: at("/dev/b", "/dev/x") }],
  "one request has two resources": [{ a: at("/dev/a", "/dev/x"), b: at("/dev/b", "/dev/x") }, [
    "one",
    "one",
  ]],
  "one is inside the other's directory": [{ a: "path: /dev/dir", b: at("/dev/b", "/dev/dir/a") }],
  "their mounts differ": [{ a: mount("a"), b: mount("b") }],
};

for (const [name, [resources, requests]] of Object.entries(CLASHES)) {
  test(`a prepare is refused at once if ${name}`, async () => {
    await using rig = await twoRequests(resources, requests);
    const started = rig.clock.now();
    await assert.rejects(
      rig.during(rig.pod.prepare()),
      /would be at .* one request with a count.* its own claim/,
    );
    assert.deepEqual([
      rig.clock.now() - started < 1000,
      claimsIn(rig.daemon.inventory.snapshot.bindings),
    ], [
      true,
      [],
    ]);
  });
}

const FITS = {
  "a path that comes with each device": [{
    r: "path: '/dev/[ab]', with: [/dev/ctl], mounts: [/opt/a]",
  }, ["/dev/a", "/dev/b", "/dev/ctl"]],
  "two shares of one device": [{ r: "path: /dev/a, count: 2" }, ["/dev/a"]],
};

for (const [name, [resources, paths]] of Object.entries(FITS)) {
  test(`two requests may have ${name}`, async () => {
    await using rig = await twoRequests(resources);
    assert.deepEqual(Object.keys(await rig.restart(rig.pod)).sort(), paths);
  });
}

test("a claim that is in use keeps its devices though its requests clash", async () => {
  await using rig = await twoRequests({ r: "path: '/dev/[ab]'" });
  await rig.restart(rig.pod);
  await rig.configure(withDra({ r: at("/dev/[ab]", "/dev/x{index}") }));
  await rig.during(rig.pod.prepare());
  listClaims(rig, [rig.pod]);
  await rig.restartDaemon(() => rig.host.unplug(STATE));
  await rig.claims.call("nodeplug.local");
  await rig.settle(3000);
  assert.equal(claimsIn(rig.daemon.inventory.snapshot.bindings).length, 2);
});
