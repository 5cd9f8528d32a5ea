// Asks a daemon's probe port, at the address that it was given with --listen.
import assert from "node:assert/strict";
import { bounded } from "./waiting.ts";

/** Asks on a connection of its own, as the kubelet does, and fails unless the answer is 200. */
export function probe(address: string, path: string): Promise<string> {
  const url = `http://${address}/${path}`;
  return bounded(`answer ${url}`, async (signal) => {
    const response = await fetch(url, { headers: { connection: "close" }, signal });
    const text = await response.text();
    assert.equal(response.status, 200, text);
    return text;
  });
}

/** The values of a metric, one for each set of labels. */
export async function metric(address: string, name: string): Promise<number[]> {
  const text = await probe(address, "metrics");
  const samples = text.matchAll(new RegExp(`^${name}(?:\\{.*\\})? (\\d+)`, "gm"));
  return [...samples].map(([, value]) => Number(value));
}

/** The JavaScript heap that the daemon has in use. */
export async function heapMiB(address: string): Promise<number> {
  const [bytes = NaN] = await metric(address, "nodejs_heap_size_used_bytes");
  return bytes / 2 ** 20;
}
