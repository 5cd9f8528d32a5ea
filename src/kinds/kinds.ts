import type { Source } from "../model/spec.ts";
import { bundle } from "./bundle.ts";
import { groups } from "./groups.ts";
import type { Kind } from "./kind.ts";
import { mdev } from "./mdev.ts";
import { path } from "./path.ts";
import { usb } from "./usb.ts";
import { vfio } from "./vfio.ts";

const KINDS: { [S in Source as S["kind"]]: Kind<S> } = { path, bundle, usb, vfio, mdev, groups };

/** The kind that reads `source`. */
export function kindOf(source: Source): Kind<Source> {
  return KINDS[source.kind];
}
