import { fail, type Trial } from "./measure.ts";
import { admitPods } from "./pods.ts";
import { Sampler } from "./sampler.ts";
import { Subject } from "./subject.ts";
import { cpuMs } from "./usage.ts";
import { sleep } from "./waiting.ts";

/** A runtime tidies its heap after work, and new grants are checked at 20 s. Neither is idling. */
const COOL_DOWN_MS = 25_000;

/** Starts each trial's plugin afresh, with a few pods. They idle together: CPU time is read. */
export async function measureIdle(trials: readonly Trial[], seconds: number): Promise<void> {
  const subjects: Subject[] = [], idlers = new Map<Trial, Subject>();
  const readAll = (): Map<Trial, number> => {
    const readings = new Map<Trial, number>();
    for (const [trial, subject] of idlers) {
      try {
        readings.set(trial, cpuMs(subject.pid()));
      } catch (error) {
        fail(trial, "Idle", error);
        idlers.delete(trial);
      }
    }
    return readings;
  };

  try {
    for (const trial of trials) {
      const subject = new Subject(trial.machine);
      subjects.push(subject);
      try {
        await subject.kubelet.start();
        await new Sampler(subject).start(trial.command);
        await admitPods(subject, trial.atOnce);
        idlers.set(trial, subject);
      } catch (error) {
        fail(trial, "Idle", error);
        await subject.stop();
      }
    }
    await sleep(Math.min(seconds * 1000, COOL_DOWN_MS));
    const before = readAll();
    await sleep(seconds * 1000);
    for (const [trial, after] of readAll()) {
      trial.idle = (after - (before.get(trial) ?? NaN)) * 60 / seconds;
    }
  } finally {
    await Promise.all(subjects.map((subject) => subject[Symbol.asyncDispose]()));
  }
}
