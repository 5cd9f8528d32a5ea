import { nodesAt, place, variablesFor } from "./container_view.ts";
import { atRestart, type Member } from "./restart.ts";

/**
 * The text of a CDI spec with one device, which stands for all that a container holds of a resource,
 * since `{index}` and the variables depend on the whole set.
 *
 * @throws If two of its nodes would be at one path.
 */
export function cdiSpec(kind: string, name: string, members: readonly Member[]): string {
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
  const containerEdits = {
    deviceNodes: [...new Map(nodes.map((node) => [node.path, node])).values()],
    env: Object.entries(variablesFor(first.spec, hardware, placements)).map((pair) =>
      pair.join("=")
    ),
  };
  // 0.5.0 is the first version with hostPath.
  const spec = { cdiVersion: "0.5.0", kind, devices: [{ name, containerEdits }] };
  return `${JSON.stringify(spec, null, 1)}\n`;
}
