// Finds out what would keep `follow` from working, for a command that looks at a node without
// serving it. It makes the same checks as the daemon does, and changes no container.

import { messageOf } from "../core/errors.ts";
import type { FollowerOptions } from "./follower.ts";
import {
  type Hindered,
  HoldingContainers,
  leftAloneFor,
  obstacleOf,
} from "./holding_containers.ts";

/** What stands in the way of following. */
export interface Obstacles {
  /** Why no container can be followed, if none can. */
  readonly problem: string | undefined;
  /** The running holders that would be left alone, wholly or in part. */
  readonly leftAlone: readonly Hindered[];
}

/** Looks once at what following some resources would meet, and changes nothing. */
export async function findObstacles(
  resources: readonly string[],
  options: Omit<FollowerOptions, "bindings" | "onFollowed" | "owns">,
): Promise<Obstacles> {
  const finder = new HoldingContainers(options);
  try {
    await options.openKernel();
    const found = await finder.find(({ resource }) => resources.includes(resource));
    const leftAlone = found.flatMap((container) => {
      const reason = obstacleOf(container);
      return reason ? leftAloneFor(container, reason) : [];
    });
    return { problem: undefined, leftAlone };
  } catch (error) {
    return { problem: messageOf(error), leftAlone: [] };
  } finally {
    finder.close();
  }
}
