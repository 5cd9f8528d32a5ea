import { quote } from "../core/errors.ts";
import { isNode } from "../core/file_system.ts";
import type { DevicePath, HostNode } from "../model/hardware.ts";
import { basename } from "../core/paths.ts";
import type { HostTree } from "../host/tree.ts";
import type { PathSpec } from "../model/spec.ts";

/** Where `leaves` come from, as matched and as resolved. */
export interface Origin {
  readonly path: string;
  readonly target: string;
  readonly leaves: readonly HostNode[];
}

/** Gives a host path its place in the container. `{index}` is left for when that is known. */
export function toPart(
  { path, target, leaves }: Origin,
  { containerPath: template, permissions }: Pick<PathSpec, "containerPath" | "permissions">,
): DevicePath {
  if (template === undefined) return { path, target, leaves, containerPath: path, permissions };
  const containerPath = template.replace(
    /\{name\}|\{target\}|(?<=\/)$/g,
    (found) => found === "{target}" ? target : basename(path),
  );
  const indexed = template.includes("{index}");
  return { path, target, leaves, containerPath, indexed, permissions };
}

/** The device node that `path` leads to, if it does. */
export function nodeAt(tree: HostTree, path: string): Origin | undefined {
  const found = tree.resolve(path);
  if (found === undefined || !isNode(found.entry)) return undefined;
  return { path, target: found.path, leaves: [found as HostNode] };
}

/** Says which two parts would meet at one container path, if any would. */
export function collisionIn(parts: readonly DevicePath[]): string | undefined {
  const taken = new Map<string, string>();
  for (const { path, containerPath, indexed } of parts) {
    const other = taken.get(containerPath) ?? path;
    if (other !== path && !indexed) {
      return `both ${other} and ${path} would be at ${quote(containerPath)}; put {index} in ` +
        "containerPath";
    }
    taken.set(containerPath, path);
  }
  return undefined;
}
