// Runs the daemon for an hour under the light load of a real node: replugs, pods, probes and
// scrapes, with a restart of the kubelet every ten minutes. Where `churn` finds what leaks for each
// change, this finds what leaks for each tick of a timer, such as a question to the kubelet.
//
// It measures anonymous memory, since a runtime can leak outside its heap. The stage fails if that
// grows by over 2 MiB between the second fifth of the run and the last, or if the descriptors or
// the watches do not stay level.
import assert from "node:assert/strict";
import { PodResourcesLister } from "../../../gen/podresources/v1/api_pb.ts";
import { methodPath } from "../../../src/core/rpc.ts";
import type { Transport } from "../../../src/core/transport.ts";
import { paths } from "../machine.ts";
import { probe } from "../probes.ts";
import { Subject } from "../subject.ts";
import { type Usage, usageOf } from "../usage.ts";
import { sleep } from "../waiting.ts";
import { replug, type Settings, startDaemon } from "./daemon.ts";
import { assertNoGrowth } from "./growth.ts";
import { churnSticks, withSticks } from "./sticks.ts";

/** Each tick has a replug, both probes and a scrape. Pods come and go once a minute. */
const TICK_MS = 5000;
const MINUTES_BETWEEN_RESTARTS = 10;
/**
 * How much each figure may grow. Memory is in MiB. The probe port keeps a connection for 10 s, so a
 * sample may or may not count the three of an earlier tick.
 */
const SLACK = { anonymous: 2, descriptors: 3, watches: 0 };

type Sample = Pick<Usage, keyof typeof SLACK>;

export async function steady({ program, minutes }: Settings): Promise<void> {
  await using subject = new Subject(withSticks(paths({ devices: 30, resources: 3 })));
  const questions = countPodResourcesCalls(subject.kubelet.transport);
  const log = await startDaemon(subject, program);
  const { listen } = JSON.parse(log.lines[0] ?? "");

  const byMinute: Sample[] = [];
  for (let minute = 1; minute <= minutes; minute++) {
    const end = performance.now() + 60_000, samples: Sample[] = [];
    if (minute % MINUTES_BETWEEN_RESTARTS === 0) {
      await subject.restartKubelet();
      await subject.listed();
    }
    await churnSticks(subject, minute);
    do {
      await replug(subject);
      for (const path of ["healthz", "readyz", "metrics"]) await probe(listen, path);
      await sleep(TICK_MS);
      samples.push(usageOf(subject.pid()));
    } while (performance.now() < end);
    byMinute.push(lowest(samples));
    console.log(JSON.stringify({ minute, ...lowest(samples), podResourcesCalls: questions() }));
  }

  // The first fifth is the runtime warming up. The second is compared with the last.
  const fifth = Math.floor(minutes / 5);
  const early = lowest(byMinute.slice(fifth, 2 * fifth)), late = lowest(byMinute.slice(-fifth));
  console.log(JSON.stringify({ early, late }));
  assert.ok(questions() >= minutes, "The daemon hardly asked the kubelet, so little was tried");
  assertNoGrowth([early], [late], SLACK);
  console.log("Nothing grew");
}

/** The lowest value of each figure. */
function lowest(samples: readonly Sample[]): Sample {
  const of = (key: keyof Sample): number => +Math.min(...samples.map((s) => s[key])).toFixed(1);
  return { anonymous: of("anonymous"), descriptors: of("descriptors"), watches: of("watches") };
}

/** Returns how to read the number of lists that a kubelet on `transport` has been asked for. */
function countPodResourcesCalls(transport: Transport): () => number {
  const { serve } = transport, path = methodPath(PodResourcesLister.method.list);
  let calls = 0;
  transport.serve = (socket, routes, options) => {
    const list = routes[path];
    if (list === undefined || !("unary" in list)) return serve(socket, routes, options);
    const unary: typeof list.unary = (request, signal) => {
      calls++;
      return list.unary(request, signal);
    };
    return serve(socket, { [path]: { unary } }, options);
  };
  return () => calls;
}
