// The kubelet in the guest. The guest has no network, so orders and answers go through two FIFOs.
import { readFile, writeFile } from "node:fs/promises";
import { startKubelet } from "../../testing.ts";

async function main() {
  const kubelet = await startKubelet({ pluginDirectory: "/tmp/plugins" }), pods = {};
  const orders = {
    waitFor: (name, expected) => kubelet.waitFor(`t.io/${name}`, expected, { timeoutMs: 120_000 }),
    admit: async (name, ids = 1) => pods[name] = await kubelet.admit({ [`t.io/${name}`]: ids }),
    /** Admits a pod the moment that a resource has this many devices. "ambushed" gives it. */
    ambush: (name, allocatable) => {
      pods[name] = orders.waitFor(name, { allocatable }).then(() => orders.admit(name));
      return Promise.resolve();
    },
    ambushed: async (name) => await pods[name],
    restart: (name) => pods[name].restartContainer(),
  };
  while (true) {
    const [order, ...args] = JSON.parse(await readFile("/tmp/orders", "utf8"));
    const answer = await orders[order](...args).then(
      (value) => ({ value }),
      (e) => ({ error: e.message }),
    );
    await writeFile("/tmp/answers", JSON.stringify(answer));
  }
}

void main();
