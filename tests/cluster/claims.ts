// Pods that ask for devices by ResourceClaims, and the sticks that they ask for.
import assert from "node:assert/strict";
import { mkdirSync, rmSync } from "node:fs";
import process from "node:process";
import { plugUsb } from "../support/fixtures.ts";
import { temporaryFolder } from "../support/serving.ts";
import { create, createPod, diskHost, get, PLUGIN_DIRECTORY, soon } from "./cluster.ts";

let templates = 0;

/**
 * Makes a sleeping pod with a claim of its own. `where` is a test of the device's attributes,
 * and other options, such as `count`, go into the claim's request.
 */
export async function claimPod(deviceClassName, { where, sidecar, ...request } = {}) {
  const name = `template-${process.pid}-${++templates}`;
  const selectors = where &&
    [{ cel: { expression: `device.attributes["nodeplug.local"].${where}` } }];
  await create({
    ...{ apiVersion: "resource.k8s.io/v1", kind: "ResourceClaimTemplate", metadata: { name } },
    spec: {
      spec: {
        devices: {
          requests: [{ name: "dev", exactly: { deviceClassName, selectors, ...request } }],
        },
      },
    },
  });
  const resources = { claims: [{ name: "mine" }] };
  const second = {
    name: "second",
    image: "localhost/busybox:local",
    command: ["sleep", "3600"],
    resources,
  };
  return await createPod({}, {
    resourceClaims: [{ name: "mine", resourceClaimTemplateName: name }],
    ...sidecar && { initContainers: [{ ...second, restartPolicy: "Always" }] },
  }, { main: { resources } });
}

/** A resource's slices. */
export const slicesOf = async (name) =>
  (await get("resourceslices")).items.filter(({ spec }) =>
    spec.pool.name.includes(`/t-io-${name}-`)
  );

/** Waits until a resource's slices have this many devices. */
export const published = (name, count) =>
  soon(async () => {
    const slices = await slicesOf(name);
    assert.equal(slices.flatMap(({ spec }) => spec.devices ?? []).length, count);
    assert.equal(slices.length, slices[0].spec.pool.resourceSliceCount);
    return slices;
  });

/** A made-up /sys with sticks that are named by their serials, whose nodes are in the node's /dev. */
export function stickHost() {
  const folder = temporaryFolder(), host = diskHost(folder.path), plugged = new Map();
  mkdirSync(`${folder.path}/sys/fs/cgroup`, { recursive: true });
  mkdirSync("/run/cdi", { recursive: true });
  let number = 1;
  return {
    ...{ root: folder.path, sys: `${folder.path}/sys` },
    files: host,
    plug(serial, tty, port = serial.charCodeAt(0) - 64) {
      plugged.set(serial, plugUsb(host, port, { serial, number: ++number, ttys: [tty] }));
    },
    unplug: (serial) => (plugged.get(serial)(), plugged.delete(serial)),
    close() {
      for (const unplug of plugged.values()) unplug();
      for (const path of ["/dev/bus", `${PLUGIN_DIRECTORY}/nodeplug`]) {
        rmSync(path, { recursive: true, force: true });
      }
      folder[Symbol.dispose]();
    },
  };
}
