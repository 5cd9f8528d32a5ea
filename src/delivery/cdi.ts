import { claimMounts, claimVariable } from "./claim_edits.ts";
import { nodesAt, ownVariable, place, variablesFor } from "./container_view.ts";
import type { Layout } from "./layout.ts";
import { atRestart, type Member } from "./restart.ts";

/**
 * The text of a CDI spec with one device, which stands for all that a container holds of a resource,
 * since `{index}` and the variables depend on the whole set.
 *
 * @throws If two of its nodes would be at one path.
 */
export function cdiSpec(layout: Layout, name: string, members: readonly Member[]): string {
  const hardware = atRestart(members);
  const placements = place(hardware).filter(({ path }) => path.nodes.length > 0);
  const first = members[0] as Member;
  const { ownership } = first.spec, isBeside = first.response.cdi === "also";
  const nodes = placements
    // The response's own nodes are left to the runtime, which may give them the pod's owner.
    .filter(({ path }) => !isBeside || ownership || path.moves)
    // CDI takes neither links nor directories.
    .flatMap(nodesAt)
    .map(({ containerPath, node: { path, entry }, permissions }) => ({
      path: containerPath,
      hostPath: path,
      type: entry.type[0],
      major: entry.major,
      minor: entry.minor,
      fileMode: ownership?.mode ?? entry.mode,
      permissions,
      uid: ownership?.uid ?? entry.uid,
      gid: ownership?.gid ?? entry.gid,
    }));
  const { spec: resource, response: { claim } } = first;
  const env = { ...variablesFor(resource, hardware, placements), ...claim && resource.env };
  const own = env[ownVariable(resource.name)];
  if (claim && own && resource.follow) env[claimVariable(resource.name, claim)] = own;
  const containerEdits = {
    deviceNodes: [...new Map(nodes.map((node) => [node.path, node])).values()],
    env: Object.entries(env).map((pair) => pair.join("=")),
    mounts: claim && claimMounts(claim, members, layout),
  };
  // 0.5.0 is the first version with hostPath.
  const spec = { cdiVersion: "0.5.0", kind: layout.cdiKind, devices: [{ name, containerEdits }] };
  return `${JSON.stringify(spec, null, 1)}\n`;
}
