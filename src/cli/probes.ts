// The daemon's HTTP endpoints: /healthz, /readyz and /metrics. /health is generic-device-plugin's
// name for the first. Any pod can read them, so no answer has a serial, a device ID or a pod's
// name.

import { Buffer } from "node:buffer";
import { setTimeout as sleep } from "node:timers/promises";
import { InputError, messageOf, quote } from "../core/errors.ts";
import { type Answer, type HttpServer, serveHttp } from "./http_server.ts";

/**
 * The metrics of a large config take some milliseconds to render. A pause between renderings keeps
 * a client that asks again and again from taking the daemon's time.
 */
const BETWEEN_RENDERINGS_MS = 100;

/** What the endpoints report. A probe passes when it has no complaints. */
interface Probes {
  readonly dead: () => readonly string[];
  readonly unready: () => readonly string[];
  readonly metrics: () => string;
}

function refuse(address: string, reason: string): never {
  throw new InputError(`Cannot listen on ${quote(address)}: ${reason}`);
}

/** Reads an address that is given as `:8080`, `127.0.0.1:8080` or `[::1]:8080`. */
export function parseAddress(address: string): { port: number; host?: string } {
  const [, host, port = ""] = /^(?:\[?(.*?)\]?:)?(\d{1,5})$/.exec(address) ?? [];
  if (!port || +port > 65535) {
    refuse(address, "expected an address such as :8080 or 127.0.0.1:8080");
  }
  return { port: +port, ...host && { host } };
}

/** Serves probes and metrics on `address`. */
export function serveProbes(address: string, probes: Probes): Promise<HttpServer> {
  const metrics = paced(() => answerOf(200, probes.metrics()));
  return serveHttp(parseAddress(address), (path) => {
    if (path === "/health" || path === "/healthz") return verdictOn(probes.dead());
    if (path === "/readyz") return verdictOn(probes.unready());
    if (path === "/metrics") return metrics();
    return answerOf(404, "Try /healthz, /readyz or /metrics\n");
  }).catch((error) => refuse(address, messageOf(error)));
}

function answerOf(status: Answer["status"], text: string): Answer {
  return { status, body: Buffer.from(text) };
}

function verdictOn(complaints: readonly string[]): Answer {
  return complaints.length === 0
    ? answerOf(200, "ok\n")
    : answerOf(503, `${complaints.join("\n")}\n`);
}

/**
 * Calls that come soon after one rendering wait for the next and share it, so none gets old
 * figures.
 */
function paced(render: () => Answer): () => Promise<Answer> {
  let rested: Promise<void> = Promise.resolve();
  let next: Promise<Answer> | undefined;
  return () =>
    next ??= rested.then(() => {
      next = undefined;
      rested = sleep(BETWEEN_RENDERINGS_MS);
      return render();
    });
}
