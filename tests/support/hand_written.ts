import { rawPlugin } from "./raw_plugin.ts";
import { deferred } from "./serving.ts";

/** Returns how to launch a plugin that polls for the kubelet, and is right but for `flaws`. */
export function handWritten(flaws) {
  let launches = 0;
  return (place, clock, say) => launch(flaws, { place, clock, say, nth: ++launches });
}

function launch(flaws, { place, clock, say, nth }) {
  const { transport, pluginDirectory } = place, ended = deferred();
  const kubelet = () => transport.stamp(`${pluginDirectory}/kubelet.sock`);
  const socket = flaws.uniqueSocket ? `raw-${nth}.sock` : "raw.sock";
  const path = `${pluginDirectory}/${socket}`;
  const ids = flaws.changingIds ? [`a${nth}`] : flaws.ids === undefined ? ["a", "b"] : flaws.ids;
  let plugin, seen, dropped = false, stopped = false, registrations = 0;

  const later = (ms, work) => clock.after(ms, () => stopped || work());
  const sleep = (ms) => ms && new Promise((resolve) => clock.after(ms, resolve));
  const crashAt = (cause) => flaws.crashesAt === cause && stop(true, "exit code 2");

  function grant(id) {
    if (!flaws.trusting && !ids.includes(id)) throw new Error("Unknown ID");
    const { hostPath = `/dev/${id}`, containerPath = `/dev/${id}`, permissions = "rw" } = flaws;
    return { hostPath, containerPath, permissions };
  }

  async function answer(asked) {
    await crashAt(asked[0]);
    await sleep(flaws.allocateMs);
    if (flaws.afterAllocateMs) later(flaws.afterAllocateMs, () => stop(true, "exit code 2"));
    if (asked.length > flaws.most) throw new Error("Too many");
    const { devices = [], ...rest } = flaws.extra?.(asked) ?? {};
    return { devices: [...asked.slice(0, flaws.grants).map(grant), ...devices], ...rest };
  }

  async function serve() {
    await plugin?.close();
    transport.remove(path);
    const { send } = plugin = await rawPlugin(place, {
      ...{ socket, ids: null, answer, prefer: async () => (await crashAt("prefer"), []) },
      ...flaws.preStartMs && { options: { preStartRequired: true } },
      preStart: () => sleep(flaws.preStartMs),
      onStream: (signal) => signal.addEventListener("abort", () => dropped = true),
      ...flaws.raw,
    });
    dropped = false;
    // How it lists once it has registered again, and once it has been launched again.
    const now = {
      ids,
      ...flaws,
      ...registrations > 1 && flaws.again,
      ...nth > 1 && flaws.relaunched,
    };
    const list = () => send(now.ids, now.health), lateMs = now.listMs ?? now.growMs;
    if (now.growMs) send([]);
    if (lateMs) later(lateMs, list);
    else if (ids) list();
    if (flaws.resendMs) later(flaws.resendMs, list);
    if (flaws.streamMs && registrations === 1) later(flaws.streamMs, plugin.close);
  }

  async function tick(pauseMs = flaws.everyMs ?? 400) {
    const restarted = kubelet() !== seen;
    if (flaws.exits && seen && (restarted || dropped)) return stop(false, "exit code 1");
    const due = restarted ? !(registrations >= flaws.registrations) : dropped && !flaws.deaf;
    if (due && kubelet() && !flaws.mute) {
      seen = kubelet();
      await sleep(flaws.lateMs?.[registrations - 1]);
      const early = flaws.servesEarly && registrations === 0;
      registrations++;
      if (!early) await serve();
      await plugin.register(flaws.request).catch(() => early && (seen = undefined));
      await sleep(flaws.answerMs);
      if (flaws.answerMs && kubelet() !== seen) await sleep(10_000);
    }
    later(pauseMs, tick);
  }

  async function start() {
    say(`launch ${nth}\n`);
    if (flaws.keepsDeadSocket && transport.stamp(path)) return stop(false, "exit code 1");
    if (flaws.needsKubelet && !kubelet()) {
      say("no kubelet\n");
      return flaws.needsKubelet === "exits" && stop(false, "exit code 1");
    }
    if (flaws.firstLifeMs && nth === 1) later(flaws.firstLifeMs, () => stop(true, "exit code 2"));
    if (flaws.servesEarly) await serve();
    await tick(flaws.phaseMs);
  }

  async function stop(leaveSocket, fault) {
    if (stopped) return;
    stopped = true;
    await plugin?.close();
    if (leaveSocket && plugin) await transport.serve(path, {});
    ended.resolve(fault);
  }

  later(flaws.startMs ?? 0, start);
  return {
    ended: ended.promise,
    terminate() {
      if (flaws.farewell) plugin.send([]);
      if (!flaws.stubborn) clock.after(1, () => stop(flaws.untidy));
    },
    kill: () => stop(true),
  };
}
