// Reads the flag of k8s-hostdev-plugin, and keeps its resource names and device IDs. `/dev/mem:r`
// becomes the resource hostdev.k8s.io/dev_mem, with one device whose ID is its path.

import { isPermissions } from "../../core/grant.ts";
import { resourceNameProblem } from "../../core/names.ts";
import type { Policy, ResourceSpec } from "../../model/spec.ts";
import { type Config, OTHER_PLUGIN } from "../config.ts";
import { parsePath } from "../fields.ts";
import { ConfigError, type Problem, shown } from "../problems.ts";

const policy: Policy = { ...OTHER_PLUGIN, format: "hostdev" };

/**
 * Reads k8s-hostdev-plugin's `--devs PATH:PERMS,...`. Each path is a resource with one device.
 *
 * @throws {ConfigError} With every entry that is wrong.
 */
export function readHostdev(flag: string): Config {
  const resources: ResourceSpec[] = [], problems: Problem[] = [];
  for (const entry of flag.split(",").map((entry) => entry.trim())) {
    const [path = "", permissions, ...rest] = entry.split(":");
    const name = `hostdev.k8s.io/${path.slice(1).replaceAll("/", "_")}`;
    const problem = permissions === undefined || rest.length > 0
      ? "expected PATH:PERMISSIONS with exactly one colon, such as /dev/fuse:rwm"
      : !isPermissions(permissions)
      ? 'the permissions must be one to three distinct letters from "rwm"'
      : parsePath(path) !== path
      ? "the path must be absolute"
      : resources.some((resource) => resource.name === name)
      ? `the resource ${name} is given twice`
      : resourceNameProblem(name);
    if (problem || permissions === undefined) {
      problems.push({ where: "--devs", message: `Cannot use ${shown(entry)}: ${problem}` });
      continue;
    }
    const paths = [{ pattern: path, permissions }];
    resources.push({ name, policy, source: { kind: "path", paths, count: 1 } });
  }
  if (problems.length > 0) throw new ConfigError(problems);
  return { resources };
}
