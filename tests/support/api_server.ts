// The test kit's API server, with a record of its requests and ways to make it fail.
import assert from "node:assert/strict";
import { abortable } from "../../src/core/waiting.ts";
import { MemoryApiServer, NODE, reply } from "../../src/testing/api_server.ts";

export { NODE };

async function* once(text) {
  yield text;
}

export class FaultyApiServer extends MemoryApiServer {
  /** Every request, as "verb resource". */
  requests = [];
  /** The query of each watch. */
  watches = [];
  denied = new Set();
  /** Answers in the server's place if it returns something. It may throw, or never settle. */
  fault = undefined;
  /** A proxy that cuts each watch after this long. */
  cutAfterMs = Infinity;
  /** Whether to refuse an object that is not the node's, as the Node authorizer does with a kubelet. */
  authorizesNode = false;
  /** Makes that authorizer know of no object, as just after a restart. */
  isAuthorizerBehind = false;
  #clock;

  constructor(clock) {
    super(clock);
    this.#clock = clock;
  }

  get writes() {
    return this.requests.filter((right) => /^(create|update|delete) resourceslices/.test(right));
  }

  /** Ends every watch, and forgets the versions that they could resume from. */
  restart() {
    this.changeElsewhere(0);
    this.slices.hangUp();
  }

  /** A change to another node's slice. Only the last `kept` changes can be watched. */
  changeElsewhere(kept = Infinity) {
    this.slices.record("MODIFIED");
    this.slices.compact(kept);
  }

  async answer(call) {
    const { verb, resource, name, query, body } = call, right = `${verb} ${resource}`;
    this.requests.push(right);
    const faulty = await this.fault?.(right, body);
    if (faulty) return { ...faulty, body: once(faulty.text ?? "") };
    if (this.denied.has(right)) return reply(403);
    const asked = body?.spec?.resourceAttributes;
    if (asked && this.denied.has(`${asked.verb} ${asked.resource}`)) {
      return reply(201, { status: { allowed: false } });
    }
    if (this.authorizesNode && name && right !== "delete pods" && !this.#isTied(resource, name)) {
      const message = `forbidden: no relationship found between node '${NODE}' and this object`;
      return reply(403, { message });
    }
    if (resource === "resourceslices" && body?.spec) assert.equal(body.spec.nodeName, NODE);
    if (verb !== "watch") return super.answer(call);
    this.watches.push(query);
    const response = super.answer(call);
    return this.cutAfterMs < Infinity ? { ...response, body: this.#cut(response.body) } : response;
  }

  async *#cut(body) {
    const proxy = new AbortController();
    this.#clock.after(this.cutAfterMs, () => proxy.abort(new Error("aborted")));
    for (let piece; !(piece = await abortable(body.next(), proxy.signal)).done;) yield piece.value;
  }

  /** Whether the Node authorizer would let the node at an object. */
  #isTied(resource, name) {
    const names = ({ spec }) => spec.resourceClaims?.some((one) => one.resourceClaimName === name);
    const store = resource === "pods" ? this.pods : this.slices.byName;
    return !this.isAuthorizerBehind &&
      (resource === "resourceclaims"
        ? [...this.pods.values()].some(names)
        : store.get(name)?.spec.nodeName === NODE);
  }
}
