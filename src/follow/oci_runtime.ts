// Tells which OCI runtime runs a container. nodeplug knows what devices runc and crun give. Any
// other may add some that are not in the spec, as nvidia-container-runtime adds GPUs.
//
// Kata and gVisor keep devices in their own way, which nodeplug does not reach. CRI-O before 1.33
// does not say what its default runtime is, so there a pod needs a RuntimeClass whose handler is
// named "runc" or "crun".

import * as v from "valibot";
import { attempt } from "../core/errors.ts";
import { basename } from "../core/paths.ts";
import { type ContainerRuntime, isTooLarge } from "../kube/container_runtime.ts";

const HANDLER = "io.kubernetes.cri-o.RuntimeHandler";

const containerSchema = v.object({
  sandboxID: v.string(),
  runtimeType: v.optional(v.string()),
  runtimeOptions: v.nullish(v.object({ binary_name: v.optional(v.string()) })),
});
const sandboxSchema = v.object({
  runtimeSpec: v.object({ annotations: v.object({ [HANDLER]: v.string() }) }),
});
const configSchema = v.object({
  crio: v.object({
    DefaultRuntime: v.string(),
    Runtimes: v.record(v.string(), v.object({ RuntimePath: v.string() })),
  }),
});

/**
 * The name of a container's OCI runtime, such as "runc", or undefined if it cannot be told.
 *
 * @param info The runtime's account of the container.
 */
export async function ociRuntimeOf(
  info: unknown,
  runtime: Pick<ContainerRuntime, "sandboxInfo" | "config">,
): Promise<string | undefined> {
  const container = attempt(() => v.parse(containerSchema, info));
  if (container === undefined) return undefined;

  // containerd names its shim, and for the usual shim the program, if that is not runc.
  const { sandboxID, runtimeType, runtimeOptions } = container;
  if (runtimeType !== undefined) {
    const isUsual = runtimeType.startsWith("io.containerd.runc.");
    return isUsual ? basename(runtimeOptions?.binary_name || "runc") : runtimeType;
  }

  // CRI-O names only a handler, in an annotation of the sandbox, and it is empty for the default
  // one. A pod can overwrite that annotation. It gains nothing by it, since a container loses a
  // device that has left whichever runtime it is taken to have.
  const sandbox = await runtime.sandboxInfo(sandboxID).catch((error) => {
    if (!isTooLarge(error)) throw error;
  });
  const handler = attempt(() => v.parse(sandboxSchema, sandbox).runtimeSpec.annotations[HANDLER]);
  if (handler === undefined) return undefined;
  const config = await runtime.config();
  const crio = attempt(() => v.parse(configSchema, config).crio);
  if (crio === undefined) return handler || undefined;
  const path = crio.Runtimes[handler || crio.DefaultRuntime]?.RuntimePath;
  // Some of CRI-O's packages call their copy of crun "crio-crun".
  return path && basename(path).replace(/^crio-/, "");
}
