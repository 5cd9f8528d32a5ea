import type { FullGrant } from "../../core/device.ts";
import { Code, messageOf, quote, RpcError } from "../../core/errors.ts";
import { isPermissions } from "../../core/grant.ts";
import type { PluginClient } from "../plugin_client.ts";
import { type Check, fail, pass, skip } from "./check.ts";
import { CALL_MS, type Harness } from "./harness.ts";

/** One resource, as a check of its calls sees it. */
interface Subject {
  readonly plugin: PluginClient;
  readonly resource: string;
  /** Its first and last healthy IDs, which are the likeliest to be different hardware. */
  readonly ids: readonly string[];
  readonly harness: Harness;
}

/** A check that `faultOf` makes of each resource with at least `least` healthy devices. */
function ofEach(
  name: string,
  { impact, least }: { impact: string; least: number },
  faultOf: (subject: Subject) => Promise<string | undefined>,
): Check {
  return {
    name,
    impact,
    needs: "lists",
    async run(harness) {
      let tried = false;
      for (const resource of harness.resources) {
        const { healthy } = harness.kubelet.view(resource);
        if (healthy.length < least) continue;
        tried = true;
        const ids = [...new Set([...healthy.slice(0, 1), ...healthy.slice(-1)])];
        const plugin = harness.kubelet.plugin(resource);
        const fault = await faultOf({ plugin, resource, ids, harness }).catch(messageOf);
        if (fault) return fail(`${resource}: ${fault}`);
      }
      return tried ? pass() : skip(`it needs ${least === 1 ? "a healthy device" : "two devices"}`);
    },
  };
}

function allocate({ plugin, harness }: Subject, ids: readonly string[]): Promise<FullGrant> {
  return harness.within(CALL_MS, (signal) => plugin.allocate(ids, signal));
}

/** Allocates each ID alone. */
async function singly(subject: Subject): Promise<FullGrant[]> {
  const answers = [];
  for (const id of subject.ids) answers.push(await allocate(subject, [id]));
  return answers;
}

/** Says where two host paths meet at one container path, if they do. */
function collision(answers: readonly FullGrant[]): string | undefined {
  for (const kind of ["nodes", "mounts"] as const) {
    const taken = new Map<string, string>();
    for (const { path, containerPath } of answers.flatMap((answer) => [...answer[kind]])) {
      const other = taken.get(containerPath) ?? path;
      if (other !== path) {
        return `${quote(other)} and ${quote(path)} are both at ${quote(containerPath)}`;
      }
      taken.set(containerPath, path);
    }
  }
  return undefined;
}

const failedWith = (error: unknown, ...codes: number[]): boolean =>
  error instanceof RpcError && codes.includes(error.code);

async function optionsFault(
  { plugin, resource, ids, harness }: Subject,
): Promise<string | undefined> {
  const { options } = plugin;
  const claimed = harness.seen("registered").findLast((e) => e.resource === resource)?.claimed;
  if ((claimed?.preStart && !options.preStart) || (claimed?.prefer && !options.prefer)) {
    return "Register asks for a call that GetDevicePluginOptions does not, and only that counts";
  }
  if (ids.length === 0) return undefined;
  const asked = harness.within(CALL_MS, (s) => plugin.prefer({ available: ids, size: 1 }, s));
  if (options.prefer) {
    const stranger = (await asked).find((id) => !ids.includes(id));
    if (stranger !== undefined) return `it prefers ${quote(stranger)}, which was not on offer`;
  } else if ((await asked.catch(() => [])).length > 0) {
    return "it has preferences, but does not ask the kubelet to call for them";
  }
  if (!options.preStart) return undefined;
  await allocate({ plugin, resource, ids, harness }, ids.slice(0, 1)).catch(() => {});
  await harness.within(CALL_MS, (signal) => plugin.preStart(ids.slice(0, 1), signal));
  return undefined;
}

/** Checks of the calls that the kubelet makes for a container. */
export const CALL_CHECKS: readonly Check[] = [
  ofEach("options", {
    impact: "The kubelet makes a call that fails every pod, or never makes one that is needed.",
    least: 0,
  }, optionsFault),

  ofEach("allocate", {
    impact: "Pods fail for good, and a call that hangs stalls every new pod on the node.",
    least: 1,
  }, async (subject) => {
    for (const { nodes, mounts } of await singly(subject)) {
      const paths = [...nodes, ...mounts].flatMap((
        { path, containerPath },
      ) => [path, containerPath]);
      const relative = paths.find((path) => !path.startsWith("/"));
      if (relative !== undefined) return `the path ${quote(relative)} is not absolute`;
      const odd = nodes.find(({ permissions }) => !isPermissions(permissions));
      if (odd) return `the permissions ${quote(odd.permissions)} are not letters from "rwm"`;
    }
    return undefined;
  }),

  ofEach("allocate-unknown", {
    impact: "A pod that is admitted as its device goes away starts without it.",
    least: 0,
  }, (subject) =>
    allocate(subject, ["no-such-device"]).then(
      () => "it granted an ID that it never listed",
      (error) =>
        failedWith(error, Code.DeadlineExceeded, Code.Unavailable) ? messageOf(error) : undefined,
    )),

  ofEach("allocate-several", {
    impact: "A container that asks for several devices fails, or gets only some of them.",
    least: 2,
  }, async (subject) => {
    const alone = await singly(subject);
    const both = await allocate(subject, subject.ids).catch((error) => {
      // Refusing is right for devices that cannot share a container.
      if (!collision(alone) || failedWith(error, Code.DeadlineExceeded)) throw error;
    });
    const missing = both && alone.flatMap(({ nodes }) => nodes)
      .find(({ path }) => !both.nodes.some((node) => node.path === path));
    return missing ? `the answer for two IDs lacks ${quote(missing.path)}` : undefined;
  }),

  ofEach("container-paths", {
    impact: "The kubelet keeps the first of the two and starts the container without the other.",
    least: 1,
  }, async (subject) => {
    const requests = [...subject.ids.map((id) => [id]), subject.ids];
    for (const ids of requests) {
      const fault = await allocate(subject, ids).then((answer) => collision([answer]), () => {});
      if (fault) return fault;
    }
    return undefined;
  }),
];
