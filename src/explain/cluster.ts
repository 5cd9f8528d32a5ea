// The parts of an explanation that have to do with the API server. They are in a file of their own
// so that they are loaded only for a config that needs it.

import { claimFor, deviceClass, deviceClassName } from "../frontends/dra/manifests.ts";
import type { DaemonOptions } from "../frontends/environment.ts";
import { ApiClient } from "../kube/api_client.ts";
import type { ApiProblem } from "../kube/api_problems.ts";
import { reviewRights, rightsFor } from "../kube/api_rights.ts";
import type { ResourceSpec } from "../model/spec.ts";

/** How pods ask for a resource that has `dra`. All but the names are YAML to paste. */
export interface ExplainedDra {
  readonly driver: string;
  readonly deviceClassName: string;
  readonly deviceClass: string;
  readonly template: string;
  readonly inPod: string;
}

export function explainDra(resource: string, driver: string): ExplainedDra {
  const names = { driver, deviceClassName: deviceClassName(resource) };
  return { ...names, deviceClass: deviceClass(resource), ...claimFor(resource) };
}

/** Asks the API server whether it would let nodeplug do what some resources need. */
export async function findApiProblems(
  specs: readonly ResourceSpec[],
  options: DaemonOptions,
): Promise<ApiProblem[]> {
  const api = new ApiClient({ ...options, server: await options.openApiServer() });
  const rights = rightsFor(specs, options.events === true);
  await reviewRights(api, rights, { signal: new AbortController().signal });
  api.close();
  return api.problems.list();
}
