// The test kit's claims, for a rig. A test makes each call to the driver itself, and the kubelet's list shows
// only what the test says, so that it can play orders of events that are rare on a node.
import assert from "node:assert/strict";
import { ListPodResourcesResponseSchema } from "../../gen/podresources/v1/api_pb.ts";
import { encode } from "../../src/core/rpc.ts";
import { Claims } from "../../src/testing/claims.ts";
import { Drivers } from "../../src/testing/drivers.ts";
import { createContainer } from "../../src/testing/runtime.ts";
import { interceptList } from "./rig.ts";

export { REGISTRY } from "../../src/testing/drivers.ts";

/** Has the kubelet's list show that each pod names its claim. */
export function listClaims(rig, pods) {
  const podOf = ({ name, results: [{ driver }] }) => {
    const dynamicResources = [{ claimName: name, claimResources: [{ driverName: driver }] }];
    return { name, namespace: "default", containers: [{ name: "main", dynamicResources }] };
  };
  interceptList(rig).answer = () =>
    Promise.resolve(encode(ListPodResourcesResponseSchema, { podResources: pods.map(podOf) }));
}

/** Each claim stands for its pod too, which has the claim's name as its name and its UID. */
export class PodClaims extends Claims {
  #rig;
  #drivers;
  #made = 0;

  constructor(rig) {
    const drivers = new Drivers(rig.options.transport);
    super({ ...rig, drivers });
    this.#rig = rig;
    this.#drivers = drivers;
  }

  /** The pods whose claims are allocated. */
  get pods() {
    return this.allocated;
  }

  /** Calls a driver, once it has been registered as the plugin watcher would. */
  call(driver, work = () => {}) {
    return this.#drivers.call(driver, work);
  }

  /** Gives a new pod's claim some devices, each of which may have a `request` and `adminAccess`. Nothing is prepared. */
  allocate(devices, edit = () => {}, name = `claimer-${this.#made + 1}`) {
    const rig = this.#rig, pod = super.allocate(devices, { name }), claim = pod.object;
    this.#made++;
    claim.status.reservedFor = [{ resource: "pods", name, uid: name }];
    edit(claim);
    rig.api.addPod({ name, uid: name });
    return Object.assign(pod, {
      ...{ claim, podUid: name, ids: {}, nodes: [], mounts: [], env: {} },
      /** There is no start check. Only the runtime can refuse, and only after a reboot is it prepared again. */
      async restartContainer() {
        if (!pod.isPrepared) await pod.prepare();
        createContainer(rig.host, pod);
      },
      /** Deletes the pod from the API server, as by force. The node is not told. */
      vanish: () => (this.delete(pod), void rig.api.pods.delete(name)),
      release: () => rig.during(pod.unprepare()).then(pod.vanish),
    });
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
