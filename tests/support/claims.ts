// The scheduler's and the kubelet's parts in DRA, for a rig.
import assert from "node:assert/strict";
import { DRAPlugin } from "../../gen/dra/v1/api_pb.ts";
import { Registration } from "../../gen/pluginregistration/v1/api_pb.ts";
import { ListPodResourcesResponseSchema } from "../../gen/podresources/v1/api_pb.ts";
import { Client, encode } from "../../src/core/rpc.ts";
import { NODE } from "./api_server.ts";
import { interceptList } from "./rig.ts";

export const REGISTRY = "/var/lib/kubelet/plugins_registry";
const NEVER = new AbortController().signal;

/** Has the kubelet's list show that each pod names its claim. */
export function listClaims(rig, pods) {
  const podOf = ({ name, results: [{ driver }] }) => {
    const dynamicResources = [{ claimName: name, claimResources: [{ driverName: driver }] }];
    return { name, namespace: "default", containers: [{ name: "main", dynamicResources }] };
  };
  interceptList(rig).answer = () =>
    Promise.resolve(encode(ListPodResourcesResponseSchema, { podResources: pods.map(podOf) }));
}

export class Claims {
  /** The pods whose claims are allocated. */
  pods = new Set();
  #rig;
  #made = 0;
  #registered = new Set();

  constructor(rig) {
    this.#rig = rig;
  }

  /** The published devices, each with its resource and its hardware's ID. */
  published() {
    return this.#rig.api.devices().map((one) => ({
      ...one,
      resource: one.attributes.resource.string,
      id: one.attributes.id.string,
    }));
  }

  /** The published devices that no claim has a share of. */
  free() {
    const taken = [...this.pods].flatMap(({ results }) =>
      results.filter((r) => !r.adminAccess).map((r) => `${r.pool} ${r.device}`)
    );
    return this.published().filter(({ pool, name }) => !taken.includes(`${pool} ${name}`));
  }

  /** Calls a driver, once it has been registered as the plugin watcher would. */
  async call(driver, work) {
    const { transport } = this.#rig.options;
    for (const name of transport.sockets(REGISTRY)) {
      const client = new Client(transport.connect(`${REGISTRY}/${name}`));
      try {
        const info = await client.call(Registration.method.getInfo, {}, NEVER);
        if (info.name !== driver) continue;
        assert.deepEqual([info.type, info.supportedVersions.includes("v1.DRAPlugin")], [
          "DRAPlugin",
          true,
        ]);
        if (this.#registered.size < this.#registered.add(name).size) {
          await client.call(Registration.method.notifyRegistrationStatus, {
            pluginRegistered: true,
          }, NEVER);
        }
        return await work?.(client);
      } finally {
        client.close();
      }
    }
    throw new Error(`The driver ${driver} is not registered`);
  }

  /** Gives a new pod's claim some devices, each of which may have a `request` and `adminAccess`. Nothing is prepared. */
  allocate(devices, edit = () => {}, name = `claimer-${this.#made + 1}`) {
    const rig = this.#rig, { api } = rig, uid = `claim-uid-${++this.#made}`;
    const results = devices.map(({ driver, pool, name: device, request = "dev", adminAccess }) => ({
      request,
      driver,
      pool,
      device,
      adminAccess,
    }));
    const reservedFor = [{ resource: "pods", name, uid: name }];
    const claim = {
      metadata: { name, uid },
      status: { allocation: { devices: { results } }, reservedFor },
    };
    edit(claim);
    api.resourceclaims.set(name, claim);
    api.pods.set(name, { metadata: { name, uid: name }, spec: { nodeName: NODE } });
    const ask = async (method) => {
      const request = { claims: [{ namespace: "default", name, uid }] };
      const { claims } = await this.call(
        devices[0].driver,
        (client) => client.call(method, request, NEVER),
      );
      if (claims[uid].error) throw new Error(claims[uid].error);
      return claims[uid];
    };
    const pod = {
      ...{ name, claim, results, ids: {}, nodes: [], cdi: [], env: {}, isPrepared: false },
      async prepare() {
        const { devices } = await ask(DRAPlugin.method.nodePrepareResources);
        assert.deepEqual(
          devices.map((d) => d.deviceName).sort(),
          results.map((r) => r.device).sort(),
        );
        // The kubelet adds a second answer's names to the first's.
        pod.cdi = [
          ...new Set([...pod.cdi, ...devices.flatMap(({ cdiDeviceIds }) => cdiDeviceIds)]),
        ];
        pod.isPrepared = true;
      },
      unprepare: () => ask(DRAPlugin.method.nodeUnprepareResources),
      /** There is no start check. Only the runtime can refuse, and only after a reboot is it prepared again. */
      async restartContainer() {
        if (!pod.isPrepared) await pod.prepare();
        for (const name of pod.cdi) {
          const { mounts } = rig.cdi(name) ?? assert.fail("unresolvable CDI devices");
          for (const { hostPath } of mounts) {
            assert.ok(rig.host.entry(hostPath), `${hostPath} cannot be mounted`);
          }
        }
      },
      /** Deletes the pod from the API server, as by force. The node is not told. */
      vanish: () => {
        this.pods.delete(pod);
        for (const store of [api.resourceclaims, api.pods]) store.delete(name);
      },
      release: () => rig.during(pod.unprepare()).then(pod.vanish),
    };
    this.pods.add(pod);
    return pod;
  }

  /** Starts a pod with `count` devices of a resource, or with those of these hardware IDs. */
  async admit(name, wanted = 1) {
    await this.#rig.settle(100);
    const free = this.free().filter(({ resource }) => resource === `t.io/${name}`);
    const devices = Array.isArray(wanted)
      ? wanted.map((id) => free.find((d) => d.id === id))
      : free.slice(0, wanted);
    assert.equal(
      devices.filter(Boolean).length,
      wanted.length ?? wanted,
      "cannot allocate all claims",
    );
    const pod = this.allocate(devices);
    await this.#rig.during(pod.prepare());
    return pod;
  }
}
