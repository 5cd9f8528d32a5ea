// An API server in memory, with the habits of the real one that nodeplug relies on.
import assert from "node:assert/strict";
import { Changes } from "../../src/core/changes.ts";
import { abortable } from "../../src/core/waiting.ts";

export const NODE = "node-1";
const VERBS = { GET: "get", POST: "create", PUT: "update", DELETE: "delete" };
const ROUTE = /^\/(?:api|apis\/[^/]+)\/v1(?:\/namespaces\/\w+)?\/(\w+)(?:\/([^/?]+))?(\?.*)?$/;

async function* once(text) {
  yield text;
}

export class MemoryApiServer {
  resourceslices = new Map();
  resourceclaims = new Map();
  pods = new Map();
  events = new Map();
  /** Every request, as "verb resource". */
  requests = [];
  denied = new Set();
  /** Answers in the server's place if it returns something. It may throw, or never settle. */
  fault = undefined;
  onDeletePod = () => {};
  /** The query of each watch. */
  watches = [];
  /** A proxy that cuts each watch after this long. It needs `clock`. */
  cutAfterMs = Infinity;
  clock = undefined;
  /** Whether to refuse an object that is not the node's, as the Node authorizer does with a kubelet. */
  authorizesNode = false;
  /** Makes that authorizer know of no object, as just after a restart. */
  isAuthorizerBehind = false;
  #history = [];
  #changes = new Changes();
  #made = 0;
  #run = 0;
  /** The oldest version that a watch can start from. */
  #oldest = 0;

  /** The port, as one daemon has it. */
  port = {
    identity: () => ({ node: NODE, nodeUid: "node-uid", isKubelet: false }),
    send: (request) => abortable(this.#answer(request), request.signal),
    close() {},
  };

  get writes() {
    return this.requests.filter((right) => /^(create|update|delete) resourceslices/.test(right));
  }

  /** The devices that a scheduler would see: those of each pool's newest generation, if it is whole. */
  devices() {
    const specs = [...this.resourceslices.values()].map(({ spec }) => spec);
    return specs.flatMap(({ driver, pool, devices }) => {
      const others = specs.filter((spec) => spec.driver === driver && spec.pool.name === pool.name);
      const newest = others.filter((spec) => spec.pool.generation >= pool.generation);
      const isWhole = newest.length === pool.resourceSliceCount &&
        newest.every((spec) => spec.pool.generation === pool.generation);
      return isWhole ? devices.map((device) => ({ ...device, driver, pool: pool.name })) : [];
    });
  }

  putSlice(slice) {
    const { name } = slice.metadata,
      { uid = `uid-${++this.#made}`, generation = 0 } = this.resourceslices.get(name)?.metadata ??
        {};
    const stored = { ...slice, metadata: { ...slice.metadata, uid, generation: generation + 1 } };
    this.resourceslices.set(name, stored);
    this.#tell(generation ? "MODIFIED" : "ADDED", stored);
    return stored;
  }

  deleteSlices(names = [...this.resourceslices.keys()]) {
    for (const name of names) {
      this.#tell("DELETED", this.resourceslices.get(name));
      this.resourceslices.delete(name);
    }
  }

  /** Ends every watch. */
  hangUp() {
    this.#run++;
    this.#changes.notify();
  }

  /** Ends every watch, and forgets the versions that they could resume from. */
  restart() {
    this.#oldest = this.changeElsewhere();
    this.hangUp();
  }

  /** A change to another node's slice. Only the last `kept` changes can be watched. Gives the new version. */
  changeElsewhere(kept = Infinity) {
    this.#tell("MODIFIED", { metadata: {}, spec: {} });
    this.#oldest = Math.max(this.#oldest, this.#history.length - kept);
    return this.#history.length;
  }

  #tell(type, { metadata, spec: { driver } }) {
    const resourceVersion = `${this.#history.length + 1}`;
    this.#history.push({ type, object: { metadata: { ...metadata, resourceVersion } }, driver });
    this.#changes.notify();
  }

  async *#watch(query, driver, signal) {
    this.watches.push(query);
    let from = +query.get("resourceVersion"), isOver = false;
    if (from < this.#oldest) return yield '{"type":"ERROR","object":{"code":410}}\n';
    const run = this.#run, timeoutMs = (query.get("timeoutSeconds") ?? Infinity) * 1000;
    const lifeMs = Math.min(timeoutMs, this.cutAfterMs);
    if (lifeMs < Infinity) this.clock.after(lifeMs, () => (isOver = true, this.#changes.notify()));
    while (true) {
      await this.#changes.until(
        () => from < this.#history.length || run !== this.#run || isOver,
        signal,
      );
      if (run !== this.#run) return;
      if (isOver) break;
      const event = this.#history[from++], line = `${JSON.stringify(event)}\n`;
      if (event.driver === driver) yield* [line.slice(0, 9), line.slice(9)];
    }
    if (lifeMs < timeoutMs) throw new Error("aborted");
    if (!query.has("allowWatchBookmarks") || from === +query.get("resourceVersion")) return;
    const object = { metadata: { resourceVersion: `${from}` } };
    yield `${JSON.stringify({ type: "BOOKMARK", object })}\n`;
  }

  /** Whether the Node authorizer would let the node at an object. */
  #isTied(resource, name) {
    const names = ({ spec }) => spec.resourceClaims?.some((one) => one.resourceClaimName === name);
    return !this.isAuthorizerBehind &&
      (resource === "resourceclaims"
        ? [...this.pods.values()].some(names)
        : this[resource].get(name)?.spec.nodeName === NODE);
  }

  #list(store, query) {
    const fields = new URLSearchParams(query.get("fieldSelector").replaceAll(",", "&"));
    const has = (key, value) => !fields.has(key) || fields.get(key) === value;
    const all = [...store.values()].filter(({ metadata, spec }) =>
      has("spec.driver", spec.driver) && has("spec.nodeName", spec.nodeName) &&
      has("metadata.name", metadata.name)
    );
    const start = +query.get("continue"), end = start + +(query.get("limit") ?? Infinity);
    const metadata = { resourceVersion: `${this.#history.length}` };
    if (end < all.length) metadata.continue = `${end}`;
    // The real server writes an empty list of devices as null.
    const encoded = (one) =>
      one.spec.devices?.length === 0 ? { ...one, spec: { ...one.spec, devices: null } } : one;
    return { metadata, items: all.slice(start, end).map(encoded) };
  }

  async #answer({ method, path, body: text, signal }) {
    const [, resource, name, search] = ROUTE.exec(path), query = new URLSearchParams(search);
    const verb = method === "GET" && !name ? query.has("watch") ? "watch" : "list" : VERBS[method];
    const right = `${verb} ${resource}`, body = text && JSON.parse(text), store = this[resource];
    const reply = (status, value = { message: `status ${status}` }) => ({
      status,
      body: once(JSON.stringify(value)),
    });
    this.requests.push(right);
    const faulty = await this.fault?.(right, body);
    if (faulty) return { ...faulty, body: once(faulty.text ?? "") };
    if (this.denied.has(right)) return reply(403);
    if (resource === "selfsubjectaccessreviews") {
      const { verb, resource } = body.spec.resourceAttributes;
      return reply(201, { status: { allowed: !this.denied.has(`${verb} ${resource}`) } });
    }
    const driver = /spec\.driver=(.*)/.exec(query.get("fieldSelector"))?.[1];
    if (verb === "watch") {
      return { status: 200, body: this.#watch(query, driver, signal) };
    }
    if (verb === "list") return reply(200, this.#list(store, query));
    if (this.authorizesNode && name && right !== "delete pods" && !this.#isTied(resource, name)) {
      const message = `forbidden: no relationship found between node '${NODE}' and this object`;
      return reply(403, { message });
    }
    if (name && !store.has(name)) return reply(404);
    if (verb === "get") return reply(200, store.get(name));
    if (right === "create events") return (store.set(++this.#made, body), reply(201, body));
    if (right === "delete resourceslices") return (this.deleteSlices([name]), reply(200));
    if (right === "delete pods") {
      if (body.preconditions.uid !== store.get(name).metadata.uid) return reply(409);
      store.delete(name);
      this.onDeletePod(name);
      return reply(200);
    }
    if (verb === "create" && store.has(body.metadata.name)) return reply(409);
    return reply(
      isValid(body.spec) ? 200 : 422,
      isValid(body.spec) ? this.putSlice(body) : undefined,
    );
  }
}

function isValid({ devices, nodeName }) {
  assert.equal(nodeName, NODE);
  const fits = ({ string = "" }) => new TextEncoder().encode(string).length <= 64;
  return devices.length <= 128 &&
    new Set(devices.map(({ name }) => name)).size === devices.length &&
    devices.every(({ name, attributes }) =>
      /^[a-z\d]([a-z\d-]{0,61}[a-z\d])?$/.test(name) && Object.values(attributes).every(fits)
    );
}
